"""Measure the TRADES and Madry networks, and check the attacks for soundness and strength.

Usage: python -m scripts.attack_checks. `scripts.results` makes tables from the output.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

import stn_core as stn
from scripts.attack_records import SAMPLES, STEPS, VOTE_COUNT, certify_images
from stn_core.attacks.attacker import Attacker
from stn_core.attacks.plan import AttackPlan
from stn_core.data.datasets import Dataset, as_dataset
from stn_core.evaluation.attack_records import (
    ATTACK_CHECKS_PATH,
    PAPER_SIGMA,
    AttackCheck,
    AttackChecksRecord,
    CertificateCheck,
)
from stn_core.evaluation.robust_accuracy import (
    evaluate_attack,
    read_labeled_batch,
    select_spaced_indices,
)
from stn_core.paths import write_atomically


class StandardAttack(NamedTuple):
    """The ℓ∞ PGD attack of the TRADES paper, and a radius at which no defense should survive."""

    epsilon: float
    steps: int
    excessive_epsilon: float


STANDARD_ATTACKS = {
    "mnist": StandardAttack(0.3, 40, 0.7),
    "cifar10": StandardAttack(8 / 255, 20, 64 / 255),
}
IMAGE_COUNT = 1000


def run_check(name: str, dataset: Dataset, image_count: int, **options: Any) -> AttackCheck:
    """Run one ℓ∞ attack on the pretrained model `name`. `options` are for `evaluate_attack`."""
    model = stn.load_model(name)
    result = evaluate_attack(model, dataset, norm="linf", images=image_count, **options)
    [(epsilon, robust_accuracy)] = result.accuracy.items()
    return AttackCheck(
        model=name,
        sha256=model.card.sha256,
        sigma=result.plan.sigma,
        method=result.plan.method,
        epsilon=epsilon,
        steps=result.plan.steps,
        image_count=len(result.indices),
        seed=result.seed,
        clean_accuracy=result.clean_accuracy,
        robust_accuracy=robust_accuracy,
    )


def iter_standard_attacks(dataset: Dataset, image_count: int) -> Iterator[AttackCheck]:
    """Attack the TRADES and Madry networks of `dataset` with its standard attack."""
    epsilon, steps, _ = STANDARD_ATTACKS[dataset.name]
    for recipe in ("trades", "madry"):
        name = f"{dataset.name}-{recipe}"
        yield run_check(name, dataset, image_count, sigma=0, epsilon=epsilon, steps=steps)


def iter_masking_checks(dataset: Dataset, image_count: int) -> Iterator[AttackCheck]:
    """With unmasked gradients, PGD beats transfer and SPSA, and reaches 0 at a large radius."""
    data = dataset.name
    epsilon, _, excessive_epsilon = STANDARD_ATTACKS[data]
    attacks: list[dict[str, Any]] = [
        {"epsilon": epsilon},
        {"epsilon": epsilon, "method": "transfer", "surrogate": stn.load_model(f"{data}-madry")},
        {"epsilon": epsilon, "method": "spsa"},
        {"epsilon": excessive_epsilon},
    ]
    for name, sigma in ((f"{data}-stn", PAPER_SIGMA[data]), (f"{data}-trades", 0)):
        for options in attacks:
            yield run_check(name, dataset, image_count, sigma=sigma, **options)


def check_certificates(
    dataset: Dataset, image_count: int, sigma: float = 0.5, confidence: float = 0.99
) -> CertificateCheck:
    """Attack each image at its certified radius, where at most 1 − `confidence` may succeed."""
    model = stn.load_model(f"{dataset.name}-stn")
    images, _ = read_labeled_batch(dataset, select_spaced_indices(dataset, image_count))
    # `attack_images` receives each image's own radius in place of this epsilon.
    plan = AttackPlan(sigma=sigma, epsilon=0, steps=STEPS, samples=SAMPLES, n=VOTE_COUNT)
    certificates = certify_images(model, images, sigma, confidence, plan.seed + 1)
    rows = [row for row, certificate in enumerate(certificates) if certificate.label is not None]
    result = Attacker(model, model.card.input_shape, plan).attack_images(
        images[rows],
        torch.tensor([certificates[row].label for row in rows]),
        torch.tensor([certificates[row].radius for row in rows]),
    )
    return CertificateCheck(
        model=model.card.name,
        sha256=model.card.sha256,
        sigma=sigma,
        confidence=confidence,
        seed=plan.seed,
        image_count=len(images),
        certified_count=len(rows),
        success_count=int(result.success.sum()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--images",
        type=int,
        default=IMAGE_COUNT,
        help="Images per standard attack. The masking checks use a twentieth, the certificate "
        "check half.",
    )
    parser.add_argument("--out", type=Path, default=ATTACK_CHECKS_PATH)
    arguments = parser.parse_args()
    record, image_count = AttackChecksRecord(), arguments.images
    datasets = [as_dataset(name) for name in STANDARD_ATTACKS]
    for dataset in datasets:
        record.standard_attacks += iter_standard_attacks(dataset, image_count)
        record.masking_checks += iter_masking_checks(dataset, max(1, image_count // 20))
    record.certificate_checks.append(check_certificates(datasets[0], max(1, image_count // 2)))
    with write_atomically(arguments.out) as temporary_path:
        temporary_path.write_text(record.model_dump_json(indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
