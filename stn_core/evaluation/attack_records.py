"""Recorded robust accuracy of the pretrained models: one JSON file per model and σ."""

from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stn_core.certificates.confidence_bounds import Floats
from stn_core.paths import PRETRAINED
from stn_core.validation import Norm

ATTACK_RECORDS_DIRECTORY = PRETRAINED / "records" / "attacked"
ATTACK_CHECKS_PATH = PRETRAINED / "records" / "attack-checks.json"
# White-box attacks use the model's gradients. Black-box ones transfer from a Madry network.
ThreatModel = Literal["white", "black"]
# The σ at which Li et al. attack STN.
PAPER_SIGMA = {"cifar10": 100 / 255, "mnist": 0.7}


class RobustAccuracyCurve(BaseModel):
    """Robust accuracy against the attack radius.

    Attributes:
        norm: The attacks' norm.
        access: The threat model.
        sizes: The values of epsilon, ascending from 0.
        survived: For each image, the number of leading `sizes` at which it stayed correct.
        methods: The attack methods, all of which an image must survive. Empty in format 1.
    """

    norm: Norm
    access: ThreatModel
    sizes: list[float]
    survived: list[int]
    methods: list[str] = []

    def get_robust_mask(self) -> NDArray[np.bool_]:
        """Return whether each image (row) is still correct at each of `sizes` (column)."""
        return np.array(self.survived)[:, None] > np.arange(len(self.sizes))

    def compute_accuracy(self) -> Floats:
        """Return the fraction of images that are still correct at each of `sizes`."""
        return np.asarray(self.get_robust_mask().mean(0))


class AttackRecord(BaseModel):
    """All attacks on one model at one σ. The defaults are the protocol of format 1.

    Attributes:
        format: Version of the file format.
        model: The model's name.
        sha256: Digest of its weights.
        sigma: Standard deviation of the smoothing noise; 0 for the base classifier.
        steps: Gradient steps per white-box attack.
        samples: Noisy copies per step.
        n: Votes per certificate, and the maximum per prediction.
        confidence: Confidence of each prediction.
        certificate_confidence: Confidence of each radius in `certified`.
        seed: The seed from which all noise is derived.
        precision: Precision of the base classifier that voted.
        device: Type of the device that voted.
        idx: Indices of the test images.
        certified: Each image's certified ℓ2 radius, or −1 unless it is certified and correct.
        curves: One curve per norm and threat model.
    """

    format: Literal[1, 2] = 2
    model: str
    sha256: str
    sigma: float
    steps: int
    samples: int
    n: int = 1000
    confidence: float = 0.99
    certificate_confidence: float = 0.999
    seed: int = 0
    precision: str | None = None
    device: str | None = None
    idx: list[int]
    certified: list[float]
    curves: list[RobustAccuracyCurve]

    def get_curve(self, norm: Norm, access: ThreatModel) -> RobustAccuracyCurve | None:
        """Return the curve for `norm` and the threat model `access`, if it was recorded."""
        matches = (curve for curve in self.curves if (curve.norm, curve.access) == (norm, access))
        return next(matches, None)


class AttackCheck(BaseModel):
    """Accuracy of one model under one ℓ∞ attack."""

    model: str
    sha256: str
    sigma: float
    method: str
    epsilon: float
    steps: int
    image_count: int
    seed: int
    clean_accuracy: float
    robust_accuracy: float


class CertificateCheck(BaseModel):
    """PGD on each of `certified_count` images, at its certified radius."""

    model: str
    sha256: str
    sigma: float
    confidence: float
    seed: int
    image_count: int
    certified_count: int
    success_count: int


class AttackChecksRecord(BaseModel):
    """The output of `scripts.attack_checks`.

    Attributes:
        format: Version of the file format.
        standard_attacks: The TRADES and Madry networks under their data set's standard attack.
        masking_checks: Attacks whose comparison would reveal masked gradients.
        certificate_checks: Attacks that certificates rule out.
    """

    format: Literal[1] = 1
    standard_attacks: list[AttackCheck] = []
    masking_checks: list[AttackCheck] = []
    certificate_checks: list[CertificateCheck] = []


def read_attack_record(path: Path) -> AttackRecord:
    """Read the attack record at `path`, in any released format."""
    return AttackRecord.model_validate_json(path.read_bytes())


@cache
def load_attack_records(model: str) -> tuple[AttackRecord, ...]:
    """Return the records of the pretrained `model`, by ascending σ. Empty if there are none."""
    records = map(read_attack_record, ATTACK_RECORDS_DIRECTORY.glob(f"{model}.*.json"))
    return tuple(sorted(records, key=lambda record: record.sigma))
