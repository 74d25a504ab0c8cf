"""The result of an evaluation: its protocol and its accuracies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stn_core.certificates.confidence_bounds import Floats
from stn_core.evaluation.curves import certified_accuracy, compute_average_radius

_DEFAULT_RADII = (0, 0.1, 0.25, 0.5, 1, 1.5, 2)
# An accuracy is near chance within this fraction of the gap to 100%, plus one standard error.
_CHANCE_MARGIN = 0.1
_MIN_IMAGES_FOR_WARNING = 10


@dataclass(frozen=True, repr=False)
class EvaluationSummary:
    """What `evaluate` found, including the rows of a resumed file. Its repr is a table.

    Attributes:
        path: The records file.
        radii: For each σ, each image's certified radius, or −1 unless it is correct.
        clean_accuracy: The base classifier's accuracy without noise. None for a format 1 file.
        num_classes: The model's number of classes.
        n: The most votes for one image.
        confidence: The confidence of each radius.
        bound: The bound of each radius.
        seed: The seed that repeats the evaluation.
        target_radii: The `radius` argument of `evaluate`.
    """

    path: Path
    radii: dict[float, Floats]
    clean_accuracy: float | None
    num_classes: int
    n: int
    confidence: float
    bound: str
    seed: int
    target_radii: Sequence[float]

    @property
    def image_count(self) -> int:
        """The number of images at each σ."""
        return len(next(iter(self.radii.values())))

    @property
    def is_near_chance(self) -> bool:
        """Whether the clean accuracy is little better than guessing, on enough images to tell."""
        if self.clean_accuracy is None or self.image_count < _MIN_IMAGES_FOR_WARNING:
            return False
        chance = 1 / self.num_classes
        standard_error = math.sqrt(chance * (1 - chance) / self.image_count)
        return self.clean_accuracy < chance + _CHANCE_MARGIN * (1 - chance) + standard_error

    def __repr__(self) -> str:
        lines = [f"Wrote {self.path}: {self.image_count:,} images, seed {self.seed}."]
        if self.clean_accuracy is not None:
            lines += [f"Clean accuracy of the base classifier: {self.clean_accuracy:.1%}"]
        lines += [
            f"Certified accuracy by radius (n ≤ {self.n:,}, {100 * self.confidence:.10g}% "
            f"confidence, {self.bound} bound):"
        ]
        at = self.target_radii or _DEFAULT_RADII
        # Radii of a sequential test are as large as n allows only at its targets.
        average_title = "" if self.target_radii else "  average radius"
        lines += ["σ".ljust(8) + "".join(f"{radius:>8.3g}" for radius in at) + average_title]
        for sigma, radii in sorted(self.radii.items()):
            cells = "".join(f"{accuracy:>8.1%}" for accuracy in certified_accuracy(radii, at))
            average = f"{compute_average_radius(radii):>16.3f}" if average_title else ""
            lines += [f"{sigma:<8.3g}{cells}{average}"]
        return "\n".join(lines)
