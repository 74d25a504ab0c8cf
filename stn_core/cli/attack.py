"""The `stn attack` command."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from stn_core.attacks.plan import METHODS, AttackPlan
from stn_core.cli import custom_model
from stn_core.cli.options import (
    DeviceOption,
    SeedOption,
    create_progress_bar,
    parse_size_option,
)
from stn_core.errors import InputError, check_choice
from stn_core.models.spec import ExternalModelSpec
from stn_core.paths import PRETRAINED
from stn_core.runtime import pause_garbage_collector
from stn_core.validation import Norm, resolve_seed

_METHOD_HELP = " ".join(f"{name} {method.description}" for name, method in METHODS.items())
# With the library's defaults, one search on a large model would take an hour on a CPU.
_HIGH_RESOLUTION_BUDGET: dict[str, Any] = {"steps": 10, "samples": 4, "n": 300}


def _create_budget_option(name: str, help_text: str) -> Any:
    defaults = f"{getattr(AttackPlan, name)}; {_HIGH_RESOLUTION_BUDGET[name]} above 64 pixels"
    return typer.Option(f"--{name}", help=help_text, show_default=defaults)


@custom_model.add_custom_model_options
def attack(
    image: Annotated[Path, typer.Argument(help="An image file in any common format, or .npy.")],
    model: Annotated[
        str | None,
        typer.Option(help="As for `stn certify`.", show_default="the one that suits the image"),
    ] = None,
    sigma: Annotated[
        float,
        typer.Option(
            parser=parse_size_option,
            metavar="SIZE",
            help="Standard deviation of the noise. 0 attacks the base classifier.",
        ),
    ] = 0.25,
    norm: Annotated[Norm, typer.Option(help="The norm of the perturbation.")] = "l2",
    epsilon: Annotated[
        float | None,
        typer.Option(
            parser=parse_size_option,
            metavar="SIZE",
            help="Maximum norm of the perturbation: 0.5 or 8/255.",
            show_default="search for the smallest that succeeds",
        ),
    ] = None,
    method: Annotated[str, typer.Option(metavar="|".join(METHODS), help=_METHOD_HELP)] = "pgd",
    target: Annotated[str | None, typer.Option(help="Name of the class to reach.")] = None,
    surrogate: Annotated[str | None, typer.Option(help="The model to transfer from.")] = None,
    steps: Annotated[int | None, _create_budget_option("steps", "Gradient steps.")] = None,
    samples: Annotated[
        int | None, _create_budget_option("samples", "Noisy copies per step.")
    ] = None,
    n: Annotated[int | None, _create_budget_option("n", "Maximum votes per prediction.")] = None,
    seed: SeedOption = None,
    out: Annotated[
        Path | None, typer.Option(help="Save the result losslessly, as a new .npy file.")
    ] = None,
    device: DeviceOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    spec: ExternalModelSpec,
) -> None:
    """Search for an adversarial example: an upper bound on the robust radius.

    The result is predicted on unseen noise at 99% confidence. An abstention is not a success.

    Example: stn attack photo.jpg --sigma 0.25 --norm l2 --epsilon 1
    """
    budget: dict[str, Any] = {"steps": steps, "samples": samples, "n": n}
    budget = {name: value for name, value in budget.items() if value is not None}
    plan = AttackPlan(
        sigma=sigma,
        epsilon=epsilon,
        norm=norm,
        method=method,
        seed=resolve_seed(seed),
        **budget,
    )
    if spec and model is None:
        raise InputError(f"--{next(iter(spec))} describes a custom model, so it needs --model.")
    if out and (out.exists() or out.is_symlink()):
        raise InputError(f"--out must be a new file, but {out} exists.")
    if out and not out.parent.is_dir():
        raise InputError(f"--out must be in an existing directory, got {out}.")

    with pause_garbage_collector():
        import numpy as np

        from stn_core.attacks import run
        from stn_core.attacks.minimum_perturbation import ROUND_COUNT
        from stn_core.attacks.predictor import ABSTAIN, build_predictor
        from stn_core.cli.certify_files import DEFAULT_MODELS
        from stn_core.data.image_kind import detect_image_kind
        from stn_core.data.images import read_image
        from stn_core.models.storage import load_model
        from stn_core.reporting.attack_messages import format_attack_result
        from stn_core.sampling.noise import derive_seed

    classifier = load_model(model or PRETRAINED / DEFAULT_MODELS[detect_image_kind(image)], **spec)
    if classifier.card.is_high_resolution:
        plan = replace(plan, **_HIGH_RESOLUTION_BUDGET | budget)
    x, class_names = read_image(image, classifier), classifier.card.classes
    if target is not None:
        check_choice("target", target, class_names)
    target_index = None if target is None else class_names.index(target)
    # The attack depends on this label, so its own predictions must use other noise.
    label_plan = replace(plan, seed=derive_seed(plan.seed, 0, 2))
    predictor = build_predictor(classifier, tuple(x.shape), label_plan, device)
    [label] = predictor.predict_labels(x[None])
    if label == ABSTAIN:
        raise InputError(
            f"The smoothed classifier abstains on {image} at sigma {sigma:g}, so there is no "
            "label to attack. Use a smaller --sigma."
        )
    if label == target_index:
        raise InputError(f"--target must differ from the current prediction, got {target!r}.")
    progress_bar = create_progress_bar()
    progress_bar.live.transient, progress_bar.disable = True, not progress_bar.console.is_terminal
    with progress_bar:
        step_count = plan.steps * (ROUND_COUNT if epsilon is None else 1)
        task = progress_bar.add_task("Attacking", total=step_count)
        result = run.attack(
            classifier,
            x,
            label,
            target=target_index,
            surrogate=load_model(surrogate) if surrogate else None,
            device=device,
            on_step=lambda *_: progress_bar.advance(task),
            **asdict(plan),
        )
    if out:
        with out.open("xb") as file:  # exclusive, in case it was created during the attack
            np.save(file, result.image.numpy())
    if as_json:
        inputs = {
            "image": str(image),
            "model": classifier.card.name,
            "was": label,
            "target": target_index,
        }
        print(json.dumps(asdict(plan) | vars(result) | inputs))
    else:
        print(format_attack_result(result, label, norm, class_names, target_index))
        print(f"Attacked {classifier.card.name} at σ = {sigma:g}, with --seed {plan.seed}.")
