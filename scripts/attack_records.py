"""Remake pretrained/records/attacked, the data of the paper's Figures 3 and 4.

Usage: python -m scripts.attack_records [MODEL[:SIGMA]]...
"""

import argparse
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

import stn_core as stn
from stn_core.certificates.certificate import Certificate, certify_votes
from stn_core.data.datasets import as_dataset
from stn_core.evaluation.attack_records import (
    ATTACK_RECORDS_DIRECTORY,
    PAPER_SIGMA,
    AttackRecord,
    RobustAccuracyCurve,
    ThreatModel,
)
from stn_core.evaluation.robust_accuracy import (
    evaluate_attack,
    read_labeled_batch,
    select_spaced_indices,
)
from stn_core.paths import write_atomically
from stn_core.sampling.noise import derive_seed
from stn_core.sampling.sampler import SampleRequest, get_sampler
from stn_core.validation import Norm, parse_size, resolve_seed

IMAGE_COUNT, VOTE_COUNT, STEPS, SAMPLES = 500, 1000, 20, 8
PREDICTION_CONFIDENCE, CERTIFICATE_CONFIDENCE = 0.99, 0.999
# The margin networks use the paper's σ too, so that Figure 3 compares equal noise.
SIGMAS = {
    "mnist-stn": (0, 0.4, PAPER_SIGMA["mnist"], 1.0),
    "mnist-margin": (PAPER_SIGMA["mnist"],),
    "mnist-trades": (0,),
    "cifar10-stn": (0, 0.12, PAPER_SIGMA["cifar10"]),
    "cifar10-margin": (PAPER_SIGMA["cifar10"],),
    "cifar10-trades": (0,),
}
EPSILONS: dict[str, dict[Norm, Sequence[float]]] = {
    "mnist": {"l2": (0.5, 1, 1.5, 2, 2.5, 3, 4), "linf": (0.05, 0.1, 0.2, 0.3, 0.35, 0.4, 0.5)},
    "cifar10": {
        "l2": (0.2, 0.5, 0.8, 1.1, 1.4),
        "linf": [level / 255 for level in (2, 4, 8, 12, 16, 20)],
    },
}
WHITE_BOX_METHODS: dict[Norm, tuple[str, ...]] = {"l2": ("pgd", "cw"), "linf": ("pgd",)}


def certify_images(
    model: nn.Module, images: Tensor, sigma: float, confidence: float, seed: int
) -> list[Certificate]:
    """Certify each of `images` with `VOTE_COUNT` votes, in one sampler call."""
    requests = [
        SampleRequest(image, sigma, "gaussian", derive_seed(seed, index, 1), 0, VOTE_COUNT)
        for index, image in enumerate(images)
    ]
    all_counts = list(get_sampler(model, tuple(images.shape[1:])).sample_counts(requests))
    return [certify_votes(counts, sigma=sigma, confidence=confidence) for counts in all_counts]


def record_attacks(name: str, sigma: float, image_count: int) -> AttackRecord:
    """Attack and certify `image_count` test images for the pretrained model `name` at `sigma`."""
    model, seed = stn.load_model(name), resolve_seed(None)
    data = model.card.data
    dataset = as_dataset(data, model.card)
    attacks: list[tuple[Norm, ThreatModel, dict[str, Any]]] = [
        (norm, "white", {"method": methods}) for norm, methods in WHITE_BOX_METHODS.items()
    ]
    if model.card.recipe == "trades" or sigma == PAPER_SIGMA[data]:
        surrogate = stn.load_model(f"{data}-madry")
        transfer = {"method": "transfer", "surrogate": surrogate, "steps": STEPS}
        attacks += [(norm, "black", transfer) for norm in WHITE_BOX_METHODS]
    # Equal gradient counts with and without noise. After only `STEPS` steps in ℓ2, mnist-trades
    # would seem twice as robust, because it thresholds its pixels.
    steps = STEPS if sigma else STEPS * SAMPLES
    protocol: dict[str, Any] = {"sigma": sigma, "steps": steps, "samples": SAMPLES}
    protocol |= {"n": VOTE_COUNT, "confidence": PREDICTION_CONFIDENCE}
    curves = []
    for norm, access, options in attacks:
        start_time = time.perf_counter()
        # One seed for all curves, so that they share their clean predictions.
        options = protocol | options | {"images": image_count, "seed": seed}
        result = evaluate_attack(model, dataset, epsilon=EPSILONS[data][norm], norm=norm, **options)
        curve = RobustAccuracyCurve(
            norm=norm,
            access=access,
            sizes=[0, *result.epsilon],
            survived=result.survival_counts.tolist(),
            methods=list(result.methods),
        )
        curves.append(curve)
        accuracy, seconds = curve.compute_accuracy().round(3), time.perf_counter() - start_time
        print(f"{name}:{sigma:.3g} {norm} {access} {accuracy} {seconds:.1f} s", flush=True)
    indices, certified_radii = select_spaced_indices(dataset, image_count), []
    if sigma:
        images, labels = read_labeled_batch(dataset, indices)
        certificates = certify_images(model, images, sigma, CERTIFICATE_CONFIDENCE, seed)
        certified_radii = [
            math.floor(1e4 * certificate.radius) / 1e4 if certificate.label == label else -1
            for certificate, label in zip(certificates, labels.tolist(), strict=True)
        ]
    return AttackRecord(
        model=name,
        sha256=model.card.sha256,
        certificate_confidence=CERTIFICATE_CONFIDENCE,
        seed=seed,
        precision=result.precision,
        device=result.device,
        idx=indices,
        certified=certified_radii,
        curves=curves,
        **protocol,
    )


def parse_jobs(argument: str) -> list[tuple[str, float]]:
    """Parse MODEL, which stands for all of its `SIGMAS`, or MODEL:SIGMA."""
    name, _, sigma = argument.partition(":")
    if not sigma:
        return [(name, each) for each in SIGMAS[name]]
    # File names round σ to 3 digits, so 0.392 means 100/255.
    listed_sigmas = {f"{each:.3g}": each for each in SIGMAS.get(name, ())}
    return [(name, listed_sigmas.get(f"{parse_size(sigma):.3g}", parse_size(sigma)))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(SIGMAS), metavar="MODEL[:SIGMA]")
    parser.add_argument("--images", type=int, default=IMAGE_COUNT)
    parser.add_argument("--out", type=Path, default=ATTACK_RECORDS_DIRECTORY, help="A directory.")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, sigma in [job for argument in arguments.jobs for job in parse_jobs(argument)]:
        record = record_attacks(name, sigma, arguments.images)
        with write_atomically(arguments.out / f"{name}.{sigma:.3g}.json") as temporary_path:
            temporary_path.write_text(record.model_dump_json() + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
