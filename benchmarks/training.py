"""Training speed and peak memory on the CPU, beside the release checkout in $STN_BASELINE."""

import statistics

from benchmarks.releases import BASELINE, CURRENT, list_checkouts
from benchmarks.startup import run_python
from scripts.markdown import print_table

_ROUNDS = 3
# Prints the images per second and the peak memory in MB of the first steps of a run, after two
# warm-up steps. It uses only what every release has.
_TRAINING_SCRIPT = """
import resource, sys, tempfile, time, stn_core as stn
plan, times = stn.Plan(data=sys.argv[1], recipe=sys.argv[2], batch_size=250), []
def record_step(step, step_count, loss):
    times.append(time.perf_counter())
    if len(times) > 4 and times[-1] - times[1] > 5:
        rate = plan.batch_size * (len(times) - 2) / (times[-1] - times[1])
        print(rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        sys.exit()
with tempfile.TemporaryDirectory() as directory:
    stn.train(plan, directory + "/model", device="cpu", progress=record_step)
"""
_CASES = (("mnist", "stn"), ("mnist", "trades"), ("cifar10", "stn"), ("cifar10", "madry"))


def compare_training(data: str, recipe: str) -> list[str]:
    """Return a row with the median speed and peak memory, and their ratios to a baseline's."""
    checkouts = list_checkouts()
    samples: dict[str, list[list[float]]] = {name: [] for name in checkouts}
    for _ in range(_ROUNDS):
        for name, root in checkouts.items():
            output = run_python(root, "-c", _TRAINING_SCRIPT, data, recipe)
            samples[name].append([float(value) for value in output.split()])
    medians = {
        name: [statistics.median(column) for column in zip(*rows, strict=True)]
        for name, rows in samples.items()
    }
    cells = [f"{value:,.0f}" for value in medians[CURRENT]]
    if BASELINE in medians:
        for index, baseline in enumerate(medians[BASELINE]):
            cells[index] += f" (**{medians[CURRENT][index] / baseline:.2f}×**)"
    return [data, recipe, *cells]


def main() -> None:
    """Print a row for each data set and recipe in `_CASES`."""
    print_table(
        "Training a new network. With --baseline, ratios to it are in parentheses.",
        ["Data", "Recipe", "Images per second", "Peak memory in MB"],
        [compare_training(*case) for case in _CASES],
    )
