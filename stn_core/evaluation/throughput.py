"""Votes per second on this machine, for the models behind records."""

from collections.abc import Iterable

from stn_core.errors import InputError
from stn_core.evaluation.reader import Run
from stn_core.models.card import Card, read_card, shipped_models
from stn_core.paths import PRETRAINED


def get_architecture_key(card: Card) -> object:
    """Return a key that two models share if a vote costs the same in both."""
    if not card.layers:
        return card.sha256
    return card.input_shape, card.layers, card.soft, card.mirror, len(card.classes)


def measure_pretrained_throughput(runs: Iterable[Run]) -> dict[str, float]:
    """Measure the pretrained models of `runs` on this machine, one model per architecture.

    Args:
        runs: Runs of pretrained models.

    Returns:
        Votes per second by model name.
    """
    from stn_core.models.storage import load_model
    from stn_core.sampling.sampler import get_sampler

    rates: dict[object, float] = {}
    throughput = {}
    for name in dict.fromkeys(run.model for run in runs):
        if name not in shipped_models():
            raise InputError(
                f"Expected throughput (votes per second) with max_seconds, got None: {name!r} "
                "is not a pretrained model, so it cannot be measured here."
            )
        card = read_card(name)
        if (key := get_architecture_key(card)) not in rates:
            rates[key] = get_sampler(load_model(PRETRAINED / name), card.input_shape).measure_rate()
        throughput[name] = rates[key]
    return throughput
