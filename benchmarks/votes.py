"""Throughput of the small pretrained networks on the CPU."""

import stn_core as stn
from benchmarks.throughput import HEADER, compare_throughput
from scripts.markdown import print_table

# Each network with its n and number of rounds.
CASES = (
    ("mnist-stn", 10_000, 3),
    ("mnist-stn", 100, 25),
    ("mnist-margin", 10_000, 3),
    ("cifar10-stn", 10_000, 3),
    ("cifar10-stn", 100, 25),
    ("cifar10-margin", 1000, 3),
)


def main() -> None:
    """Print a row for each of `CASES`."""
    rows = []
    for name, n, rounds in CASES:
        batch_sizes = [32, 64, 128, 256] if n > 100 else [25, 50, 100]
        rows.append(compare_throughput(name, stn.load_model(name), n, batch_sizes, rounds=rounds))
    print_table("Votes per second of the small networks on the CPU.", HEADER, rows)
