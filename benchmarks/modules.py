"""Throughput and accuracy of users' networks with `precision="int8"` on the CPU."""

from collections.abc import Sequence

import stn_core as stn
from benchmarks import accuracy, throughput
from scripts.markdown import print_table

TIMM_NAMES = ("resnet18.a1_in1k", "resnet50.a1_in1k", "deit_small_patch16_224.fb_in1k")


def main(timm_names: Sequence[str] = TIMM_NAMES, stride: int = 4) -> None:
    """Print both tables for `timm_names`, with accuracy on every `stride`-th photo."""
    throughput_rows, accuracy_rows = [], []
    for name in timm_names:
        model = stn.load_model(f"timm:{name}")
        throughput_rows.append(
            throughput.compare_throughput(
                name, model, 48, [2, 4, 8], precision="int8", art_vote_count=16
            )
        )
        accuracy_rows += accuracy.compare_accuracy(name, model, 0.25, stride=stride)
    print_table("Votes per second of users' networks.", throughput.HEADER, throughput_rows)
    print_table("Accuracy of one noisy draw.", accuracy.HEADER, accuracy_rows)
