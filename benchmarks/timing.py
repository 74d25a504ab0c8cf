"""Timing for a shared machine: the competitors run in turn, and each reports its median."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Name = TypeVar("Name")
# Lets the previous competitor's threads stop spinning.
_COOLDOWN_SECONDS = 0.05


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_interleaved(
    functions: Mapping[Name, Callable[[], object]], rounds: int, calls: int = 1
) -> dict[Name, float]:
    """Time several functions under the same load.

    Args:
        functions: The competitors by name.
        rounds: How many times each gets a turn.
        calls: Consecutive calls in one turn.

    Returns:
        The median over the rounds of each function's mean seconds per call.
    """
    durations: dict[Name, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            time.sleep(_COOLDOWN_SECONDS)
            durations[name].append(sum(map(measure_seconds, [function] * calls)) / calls)
    return {name: statistics.median(seconds) for name, seconds in durations.items()}
