"""Predict the labels of attacked images on unseen noise, with the engine that certifies."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from stn_core.attacks.minimum_perturbation import PREDICTION_COUNT
from stn_core.attacks.plan import AttackPlan
from stn_core.certificates.certificate import get_top_two_counts
from stn_core.certificates.confidence_bounds import compute_anytime_bounds
from stn_core.sampling.noise import derive_seed
from stn_core.sampling.sampler import Sampler, SampleRequest, get_sampler
from stn_core.validation import Precision

ABSTAIN = -1
# 50 votes fill a small model's batch. A large model's votes are slow, and 20 unanimous ones decide.
_INITIAL_VOTES, _INITIAL_VOTES_LARGE, _MAX_SMALL_INPUT_VALUES = 50, 20, 2**14


class SmoothedPredictor:
    """Sequential prediction that stops sampling as soon as the top class is significant.

    Every call draws new noise.

    Args:
        sampler: The base classifier's sampler.
        sigma: Standard deviation of the Gaussian noise. 0 predicts with the base classifier.
        n: Maximum number of votes per image.
        confidence: See `predict_with_counts`.
        seed: Seed from which the noise of each call and image is derived.
    """

    def __init__(
        self, sampler: Sampler, sigma: float, n: int, confidence: float, seed: int
    ) -> None:
        self.sampler, self.sigma, self._n, self._confidence = sampler, sigma, n, confidence
        self._seed, self._call_count = seed, 0

    def predict_labels(self, images: Tensor, max_votes: int | None = None) -> list[int]:
        """Return the labels of `predict_with_counts`."""
        return self.predict_with_counts(images, max_votes)[0]

    def predict_with_counts(
        self, images: Tensor, max_votes: int | None = None
    ) -> tuple[list[int], NDArray[np.int64]]:
        """Predict a label for each of `images`.

        Args:
            images: A batch on the CPU.
            max_votes: Lowers `n` for this call.

        Returns:
            Each image's label, or `ABSTAIN` if `n` votes are inconclusive, and the votes drawn for
            each image and class (none at `sigma` = 0). A label differs from the smoothed
            classifier's with probability at most 1 − `confidence`.
        """
        counts = np.zeros((len(images), self.sampler.num_classes), np.int64)
        if not self.sigma:
            return self.sampler.predict_base_labels(images), counts
        self._call_count += 1
        seeds = [derive_seed(self._seed, self._call_count, index) for index in range(len(images))]
        labels, start = np.full(len(images), ABSTAIN), 0
        n = min(self._n, max_votes or self._n)
        is_large = images[0].numel() > _MAX_SMALL_INPUT_VALUES
        initial_votes = _INITIAL_VOTES_LARGE if is_large else _INITIAL_VOTES
        while start < n and len(pending := np.flatnonzero(labels == ABSTAIN)):
            stop = min(n, 2 * start + initial_votes)
            requests = [
                SampleRequest(images[index], self.sigma, "gaussian", seeds[index], start, stop)
                for index in pending.tolist()
            ]
            counts[pending] += list(self.sampler.sample_counts(requests))
            top_counts = get_top_two_counts(counts[pending])
            bounds = compute_anytime_bounds(*top_counts, stop, self._confidence)
            decided = pending[bounds.certified]
            labels[decided], start = counts[decided].argmax(1), stop
        return [int(label) for label in labels], counts


def build_predictor(
    model: nn.Module, shape: tuple[int, ...], plan: AttackPlan, device: str | None = None
) -> SmoothedPredictor:
    """Build the predictor that scores the attack `plan`.

    Args:
        model: The base classifier.
        shape: Shape of one input.
        plan: Provides `sigma`, `n`, `confidence` and `seed`.
        device: Device name. Defaults to the best available.

    Returns:
        A predictor. For a minimum-perturbation search, its failure rate is divided by the number
        of predictions that the search makes (union bound).
    """
    # At sigma = 0, int8 input quantization would erase small perturbations.
    precision: Precision = "auto" if plan.sigma else "float32"
    sampler = get_sampler(model, shape, precision=precision, device=device)
    prediction_count = PREDICTION_COUNT if plan.epsilon is None else 1
    confidence = 1 - (1 - plan.confidence) / prediction_count
    return SmoothedPredictor(sampler, plan.sigma, plan.n, confidence, plan.seed)
