"""Types and range checks for the parameters that every entry point shares."""

import math
import secrets
from numbers import Integral
from typing import Literal, get_args

from stn_core.errors import InputError, check_choice

Noise = Literal["gaussian", "laplace"]
Norm = Literal["l2", "linf"]
Precision = Literal["auto", "float32", "tf32", "bfloat16", "float16", "int8"]

MAX_SIGMA = 4.0
MAX_VOTES = 100_000_000


def parse_size(text: str) -> float:
    """Parse a size in pixel units, written as `0.25` or as `64/255`."""
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator) if slash else float(numerator)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"Expected a number like 0.25 or 64/255, got {text!r}.") from None


def check_noise(sigma: float, noise: str = "gaussian") -> None:
    """Raise `InputError` unless `noise` is a known distribution and `sigma` is in range."""
    check_choice("noise", noise, get_args(Noise))
    if not sigma > 0:
        raise InputError(f"sigma must be above 0, got {sigma:g}.")
    if sigma > MAX_SIGMA:
        raise InputError(
            f"sigma must be at most {MAX_SIGMA:g}, for pixels in [0, 1], got {sigma:g}. "
            f"For {sigma:g} gray levels out of 255, give {sigma:g}/255."
        )


def check_confidence(confidence: float) -> None:
    """Raise `InputError` unless `confidence` is in [0.5, 1)."""
    if not 0.5 <= confidence < 1:
        raise InputError(
            f"confidence must be in [0.5, 1), got {confidence:g}. For 99.9%, give 0.999."
        )


def check_radius(radius: float) -> None:
    """Raise `InputError` unless `radius` is finite and not negative."""
    if not 0 <= radius < math.inf:
        raise InputError(f"radius must be finite and 0 or more, got {radius:g}.")


def check_integer_range(name: str, value: object, low: int, high: int) -> None:
    """Raise `InputError` unless `value`, the parameter `name`, is an integer in [low, high]."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be an integer from {low:,} to {high:,}, got {value}.")


def check_seed(seed: int) -> None:
    """Raise `InputError` unless `seed` is an unsigned 64-bit integer."""
    check_integer_range("seed", seed, 0, 2**64 - 1)


def check_settings(sigma: float, noise: str, n: int, confidence: float, seed: int) -> None:
    """Raise `InputError` unless all the parameters of a certificate are in range."""
    check_noise(sigma, noise)
    check_integer_range("n", n, 1, MAX_VOTES)
    check_confidence(confidence)
    check_seed(seed)


def resolve_seed(seed: int | None) -> int:
    """Validate `seed`, or draw an unpredictable one if it is None.

    A certificate holds only if the image was chosen without knowledge of the noise. A drawn
    seed has 49 bits: at most 15 decimal digits, which JSON parsers and spreadsheets keep exactly.
    """
    if seed is None:
        return secrets.randbits(49)
    check_seed(seed)
    return int(seed)
