"""Print the tables of docs/performance.md. Run it on a quiet machine."""

import argparse
import os
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.machine import describe_machine

CPU_PARTS = (
    "votes",
    "photos",
    "modules",
    "fidelity",
    "library",
    "startup",
    "pages",
    "attacks",
    "training",
)
PARTS = (*CPU_PARTS, "cuda")


def main() -> None:
    """Run the parts that the command line names, or all that this machine can run."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}.")
    parser.add_argument(
        "--baseline",
        type=Path,
        default=os.getenv("STN_BASELINE"),
        help="A checkout of a release to compare with. Default: $STN_BASELINE.",
    )
    arguments = parser.parse_args()
    if unknown_parts := set(arguments.parts) - set(PARTS):
        parser.error(f"PART must be one of {', '.join(PARTS)}, got {', '.join(unknown_parts)}")
    if arguments.baseline:
        if not (arguments.baseline / "stn_core").is_dir():
            parser.error(f"--baseline must contain stn_core/, got {arguments.baseline}")
        os.environ["STN_BASELINE"] = str(arguments.baseline.resolve())
    print(describe_machine())
    for part in arguments.parts or (PARTS if torch.cuda.is_available() else CPU_PARTS):
        import_module(f"benchmarks.{part}").main()


main()
