"""The versions that the page benchmarks compare: this checkout, and optionally a release.

mkdir ../release && git archive COMMIT | tar -x -C ../release
STN_BASELINE=../release python -m benchmarks pages
"""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from scripts.browser import serve_app

CURRENT = "This checkout"
BASELINE = "Baseline"


def list_checkouts() -> dict[str, Path]:
    """Return the root directory of each version to measure, by its column title."""
    checkouts = {CURRENT: Path(__file__).parents[1]}
    if directory := os.environ.get("STN_BASELINE"):
        checkouts[BASELINE] = Path(directory)
    return {name: path.resolve() for name, path in checkouts.items()}


def serve_checkout(root: Path) -> AbstractContextManager[str]:
    """Run `stn app` from the checkout at `root`. The context yields its URL."""
    environment = {"PYTHONPATH": str(root), "PYTHONDONTWRITEBYTECODE": ""}
    return serve_app(cwd=str(root), environment=environment)
