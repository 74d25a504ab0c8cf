"""The exception for invalid input."""

from collections.abc import Collection


class InputError(ValueError):
    """Invalid input. The message names the parameter, what was expected and what was given."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `InputError` unless `value`, the parameter `name`, is one of `choices`."""
    if value not in choices:
        raise InputError(f"Unknown {name} {value!r}. Choose from {', '.join(map(str, choices))}.")
