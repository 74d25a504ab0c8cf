"""Throughput of imagenet-stn on the CPU, and the accuracy that int8 costs it."""

import stn_core as stn
from benchmarks import accuracy, throughput
from scripts.markdown import print_table


def main(draw_count: int = 1) -> None:
    """Print both tables. `draw_count` is the number of noisy draws for each photo."""
    name = "imagenet-stn"
    model = stn.load_model(name)
    row = throughput.compare_throughput(name, model, 128, [4, 8, 16], art_vote_count=48)
    print_table("Votes per second on a photo, on the CPU.", throughput.HEADER, [row])
    rows = []
    for sigma in (0.25, 0.5):
        rows += accuracy.compare_accuracy(name, model, sigma, draw_count=draw_count)
    print_table("Accuracy of one noisy draw.", accuracy.HEADER, rows)
