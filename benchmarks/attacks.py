"""Our attacks against Foolbox's: the same images, steps and predictor."""

import time
from dataclasses import asdict
from typing import Any

import foolbox
import torch
from torch import Tensor, nn

import stn_core as stn
from scripts.markdown import print_table
from stn_core.attacks.plan import AttackPlan
from stn_core.attacks.predictor import build_predictor
from stn_core.data.datasets import as_dataset
from stn_core.evaluation.robust_accuracy import read_labeled_batch, select_spaced_indices
from stn_core.sampling.devices import choose_device

IMAGE_COUNT, STEPS, SAMPLES = 100, 20, 8
# Model, σ, and an ℓ2 and an ℓ∞ radius at which only some images stay correct.
CASES = [
    ("mnist-plain", 0, 1.25, 0.08),
    ("mnist-trades", 0, 2.0, 0.3),
    ("mnist-stn", 0.7, 2.0, 0.15),
]


class NoisyModel(nn.Module):
    """Adds Gaussian noise of standard deviation `sigma` to the input of `model`."""

    def __init__(self, model: nn.Module, sigma: float) -> None:
        super().__init__()
        self.model, self.sigma = model, sigma

    def forward(self, x: Tensor) -> Any:
        return self.model(x + self.sigma * torch.randn_like(x))


def attack_with_foolbox(model: nn.Module, x: Tensor, y: Tensor, plan: AttackPlan) -> list[Any]:
    """Attack `x` with Foolbox's equivalent of `plan`, and return the predicted labels."""
    device = choose_device()
    wrapper = foolbox.PyTorchModel(NoisyModel(model, plan.sigma).eval(), (0, 1), device)
    if plan.sigma:
        wrapper = foolbox.models.ExpectationOverTransformationWrapper(wrapper, plan.samples)
    if plan.method == "cw":
        # With so few steps, the default constant and step size would not move the image.
        attack = foolbox.attacks.L2CarliniWagnerAttack(
            binary_search_steps=1, steps=plan.steps, stepsize=0.5, initial_const=10, confidence=2
        )
    else:
        attack_class = foolbox.attacks.L2PGD if plan.norm == "l2" else foolbox.attacks.LinfPGD
        attack = attack_class(steps=plan.steps, rel_stepsize=2.5 / plan.steps, random_start=False)
    _, attacked, _ = attack(wrapper, x.to(device), y.to(device), epsilons=plan.epsilon)
    return build_predictor(model, tuple(x.shape[1:]), plan).predict_labels(attacked.detach())


def attack_with_library(model: nn.Module, x: Tensor, y: Tensor, plan: AttackPlan) -> list[Any]:
    """Attack `x` with `plan`, and return the predicted labels."""
    return [result.label for result in stn.attack_batch(model, x, y, **asdict(plan))]


def main() -> None:
    dataset, rows = as_dataset("mnist"), []
    x, y = read_labeled_batch(dataset, select_spaced_indices(dataset, IMAGE_COUNT))
    for name, sigma, l2_epsilon, linf_epsilon in CASES:
        model = stn.load_model(name)
        stn.attack(model, x[0], 7, sigma=sigma, epsilon=1, steps=2)  # warm-up
        attacks: list[dict[str, Any]] = [
            {"epsilon": l2_epsilon},
            {"epsilon": linf_epsilon, "norm": "linf"},
            {"epsilon": l2_epsilon, "method": "cw"},
        ]
        for options in attacks:
            plan = AttackPlan(sigma=sigma, steps=STEPS, samples=SAMPLES, n=300, seed=0, **options)
            accuracies, seconds = [], []
            for run_attack in (attack_with_foolbox, attack_with_library):
                start_time = time.perf_counter()
                labels = run_attack(model, x, y, plan)
                seconds.append(time.perf_counter() - start_time)
                correct_count = sum(a == b for a, b in zip(labels, y.tolist(), strict=True))
                accuracies.append(f"{correct_count / IMAGE_COUNT:.0%}")
            description = f"{plan.method}, {plan.norm} {plan.epsilon:g}"
            speedup = f"{seconds[0] / seconds[1]:.1f}×"
            rows.append([f"{name}, σ = {sigma}", description, *accuracies, speedup])
    print_table(
        f"Accuracy on {IMAGE_COUNT} test images after {STEPS} steps of {SAMPLES} noisy copies.",
        ["Model", "Attack", "Foolbox", "Ours", "Our speed"],
        rows,
    )
