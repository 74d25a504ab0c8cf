"""The command-line options that describe a model without a card."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from stn_core.data.text import decode_text
from stn_core.errors import InputError
from stn_core.models.spec import ExternalModelSpec

# Each --model of a command that takes several, with the options that describe it.
CustomModels = list[tuple[str, ExternalModelSpec]]

_PANEL = "For a model without a card"
_OPTIONS = {
    "weights": ("FILE", "A .safetensors file, or a state dict or checkpoint from torch.save."),
    "shape": ("C,H,W", "The input's channels, height and width: 3,32,32."),
    "mean": ("FLOATS", "The normalization mean, for pixels in [0, 1]: 0.5 or 0.5,0.4,0.3."),
    "std": ("FLOATS", "The normalization standard deviation: 0.25 or 0.2,0.2,0.3."),
    "classes": ("FILE", "A text file with one class name per line, in index order."),
    "factory": ("MODULE:FUNCTION", "Allow a fine-tuned model to call the factory on its card."),
}
_MODELS_HELP = (
    "Also serve this model, named as for `stn certify`. Can be repeated: --weights, --shape, "
    "--mean, --std, --classes and --factory apply to the --model before them."
)
_ARGUMENTS_KEY = "stn.arguments"


class OrderedOptionsCommand(TyperCommand):
    """A command that records its raw arguments, since Click drops the order between options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Store `args` in `ctx.meta`, then parse them as usual."""
        ctx.meta[_ARGUMENTS_KEY] = list(args)
        return super().parse_args(ctx, args)


def add_custom_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --weights, --shape, --mean, --std, --classes and --factory.

    Args:
        command: A Typer command with one of two keyword-only parameters. `spec` receives an
            `ExternalModelSpec`. `custom_models` also adds a repeatable --model and receives
            `CustomModels`; register such a command with `cls=OrderedOptionsCommand`.

    Returns:
        The command, with the options in place of that parameter.
    """
    parameters = dict(inspect.signature(command).parameters)
    is_repeatable = "custom_models" in parameters
    del parameters["custom_models" if is_repeatable else "spec"]
    value_type = list[str] | None if is_repeatable else str | None
    annotations: dict[str, Any] = {}
    if is_repeatable:
        annotations["context"] = typer.Context
        annotations["model"] = Annotated[value_type, typer.Option(help=_MODELS_HELP)]
    for name, (metavar, text) in _OPTIONS.items():
        option = typer.Option(f"--{name}", help=text, metavar=metavar, rich_help_panel=_PANEL)
        annotations[name] = Annotated[value_type, option]
    for name, annotation in annotations.items():
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in annotations}
        if is_repeatable:
            command(**arguments, custom_models=_group_by_model(options.pop("context"), options))
        else:
            command(**arguments, spec=parse_model_spec(**options))

    run_command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    run_command.__annotations__ = {name: p.annotation for name, p in parameters.items()}
    return run_command


def _group_by_model(context: typer.Context, options: Mapping[str, Any]) -> CustomModels:
    """Assign each option to the preceding --model. With one --model, the order is irrelevant."""
    names = options["model"] or []
    flags = [f"--{name}" for name in _OPTIONS for _ in options[name] or ()]
    if flags and len(names) != 1:
        flags = [argument.partition("=")[0] for argument in context.meta[_ARGUMENTS_KEY]]
    values = {f"--{name}": iter(options[name] or ()) for name in _OPTIONS}
    groups: list[dict[str, str]] = [{} for _ in names]
    index = 0 if len(names) == 1 else -1
    for flag in flags:
        if flag == "--model":
            index += 1
        elif flag in values:
            if index < 0:
                raise InputError(f"Expected {flag} after the --model that it describes.")
            if flag[2:] in groups[index]:
                raise InputError(f"Expected one {flag} for --model {names[index]}, got several.")
            groups[index][flag[2:]] = next(values[flag])
    return [(name, parse_model_spec(**group)) for name, group in zip(names, groups, strict=True)]


def parse_model_spec(
    weights: str | Path | None = None,
    shape: str | None = None,
    mean: str | None = None,
    std: str | None = None,
    classes: str | Path | None = None,
    factory: str | None = None,
) -> ExternalModelSpec:
    """Parse the options' text.

    Args:
        weights: The path of a weights file.
        shape: Integers separated by commas or by x.
        mean: Floats separated by commas.
        std: Floats separated by commas.
        classes: The path of a file with one class name per line.
        factory: The factory that a fine-tuned model may call.

    Returns:
        A JSON-serializable spec with a key for each option that was given.
    """
    spec = ExternalModelSpec()
    if weights is not None:
        spec["weights"] = str(weights)
    if shape is not None:
        spec["shape"] = _parse_numbers("--shape", shape.replace("x", ","), int)
    if mean is not None:
        spec["mean"] = _parse_numbers("--mean", mean, float)
    if std is not None:
        spec["std"] = _parse_numbers("--std", std, float)
    if classes is not None:
        spec["classes"] = _read_class_names(Path(classes))
    if factory is not None:
        spec["factory"] = factory
    return spec


def _parse_numbers(flag: str, text: str, number_type: type) -> list[Any]:
    try:
        return [number_type(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} must be numbers separated by commas, got {text!r}.") from None


def _read_class_names(path: Path) -> list[str]:
    lines = decode_text(path.read_bytes()).splitlines()
    if not (names := [line.strip() for line in lines if line.strip()]):
        raise InputError(f"--classes must have one class name per line, but {path} is empty.")
    return names
