"""Certified robustness with additive noise (Li et al. 2019).

Names are imported on first use, so the certificate mathematics loads without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stn_core.attacks.run import Attack as Attack
    from stn_core.attacks.run import attack as attack
    from stn_core.attacks.run import attack_batch as attack_batch
    from stn_core.certificates.certificate import Certificate as Certificate
    from stn_core.certificates.certificate import certify_votes as certify_votes
    from stn_core.data.images import read_image as read_image
    from stn_core.errors import InputError as InputError
    from stn_core.evaluation.curves import certified_accuracy as certified_accuracy
    from stn_core.evaluation.curves import certified_radii as certified_radii
    from stn_core.evaluation.pretrained_records import shipped_runs as shipped_runs
    from stn_core.evaluation.reader import read_records as read_records
    from stn_core.evaluation.recommend import recommend_sigma as recommend_sigma
    from stn_core.evaluation.robust_accuracy import evaluate_attack as evaluate_attack
    from stn_core.evaluation.run import evaluate as evaluate
    from stn_core.models.card import shipped_models as shipped_models
    from stn_core.models.storage import load_model as load_model
    from stn_core.reporting.accuracy_plots import plot_certified_accuracy as plot_certified_accuracy
    from stn_core.reporting.tables import summarize_records as summarize_records
    from stn_core.smoothed_classifier import SmoothedClassifier as SmoothedClassifier
    from stn_core.smoothing import certify as certify
    from stn_core.smoothing import certify_radius as certify_radius
    from stn_core.smoothing import certify_stream as certify_stream
    from stn_core.training.plan import Plan as Plan
    from stn_core.training.run import train as train

__version__ = "0.7.2"

_LAZY_IMPORTS = {
    "Certificate": "certificates.certificate",
    "certify_votes": "certificates.certificate",
    "read_image": "data.images",
    "InputError": "errors",
    "certified_accuracy": "evaluation.curves",
    "certified_radii": "evaluation.curves",
    "read_records": "evaluation.reader",
    "recommend_sigma": "evaluation.recommend",
    "evaluate": "evaluation.run",
    "shipped_runs": "evaluation.pretrained_records",
    "Attack": "attacks.run",
    "attack": "attacks.run",
    "attack_batch": "attacks.run",
    "shipped_models": "models.card",
    "load_model": "models.storage",
    "certify": "smoothing",
    "certify_radius": "smoothing",
    "certify_stream": "smoothing",
    "SmoothedClassifier": "smoothed_classifier",
    "evaluate_attack": "evaluation.robust_accuracy",
    "summarize_records": "reporting.tables",
    "plot_certified_accuracy": "reporting.accuracy_plots",
    "Plan": "training.plan",
    "train": "training.run",
}
__all__ = list(_LAZY_IMPORTS)


def __getattr__(name: str) -> object:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'stn_core' has no attribute {name!r}")
    return getattr(import_module(f"stn_core.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
