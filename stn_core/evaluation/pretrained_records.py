"""The recorded votes of the pretrained models: pretrained/records/MODEL.*.tsv.gz."""

import gzip
from functools import cache
from pathlib import Path

from stn_core.errors import InputError
from stn_core.evaluation.reader import Run, read_records
from stn_core.evaluation.records import get_column_budget, join_cells
from stn_core.evaluation.table import iter_tables
from stn_core.paths import PRETRAINED

RECORDS_DIRECTORY = PRETRAINED / "records"


def list_recorded_models() -> list[str]:
    """Return the sorted names of the pretrained models that have records."""
    return sorted({path.name.partition(".")[0] for path in _list_files(RECORDS_DIRECTORY)})


@cache
def shipped_runs(model: str) -> tuple[Run, ...]:
    """Read a pretrained model's records.

    Args:
        model: One of `list_recorded_models()`.

    Returns:
        One run for each recorded σ, in increasing order; `n` may differ between them. Empty for
        a model without records.
    """
    paths = [path for path in _list_files(RECORDS_DIRECTORY) if path.name.startswith(f"{model}.")]
    runs = (run for path in paths for run in read_records(path))
    return tuple(sorted(runs, key=lambda run: run.sigma or 0))


def compress_records(source: Path) -> bytes:
    """Gzip a records file, without the data that no certificate depends on.

    Args:
        source: A file that `evaluate` wrote in the current format.

    Returns:
        The same rows with an empty `time`, and with only the two largest counts in each cell.
    """
    [table] = iter_tables(source.read_text(encoding="utf-8").splitlines())
    if "votes" not in table.header:
        raise InputError(f"source must have format 2 or later, but {source} has format 1.")
    count_indices = [i for i, name in enumerate(table.header) if get_column_budget(name)]
    rows = table.cells.tolist()
    for row in rows:
        row[table.header.index("time")] = ""
        for index in count_indices:
            row[index] = " ".join(row[index].split()[:2])
    return gzip.compress(join_cells([table.header, *rows]).encode(), mtime=0)


@cache
def _list_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("*.tsv.gz"))
