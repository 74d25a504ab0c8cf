"""The schema of the per-image TSV that an evaluation writes. docs/formats.md has the details."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

FORMAT = 2
# The columns of Cohen et al.'s certify.py, which this field's scripts read.
COHEN_COLUMNS = ("idx", "label", "predict", "radius", "correct", "time")
# The columns that each format adds, in order.
_ADDED_COLUMNS = {
    1: "sigma n confidence noise seed precision device model sha256 data file format",
    2: "engine num_classes shape pilot class image_hash base_predict votes",
}
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def get_count_checkpoints(n: int) -> list[int]:
    """Return the budgets at which counts are recorded: 100, 300, 1,000, 3,000, ... and `n`."""
    return [m for power in range(2, 9) for m in (10**power, 3 * 10**power) if m < n] + [n]


def get_columns(n: int, *, has_target_radii: bool, version: int = FORMAT) -> list[str]:
    """List the columns of a records file.

    Args:
        n: The most votes for one image.
        has_target_radii: Whether the file is of a sequential radius test.
        version: The format.

    Returns:
        The header's cells. The columns of vote counts come last.
    """
    added = [name for each in range(1, version + 1) for name in _ADDED_COLUMNS[each].split()]
    if has_target_radii:
        return [*COHEN_COLUMNS, *added, "asked", "bound", "counts"]
    return [*COHEN_COLUMNS, *added, *(f"counts_{m}" for m in get_count_checkpoints(n))]


def get_column_budget(name: str) -> int | None:
    """Return the budget of a column such as `counts_300`, or None for any other column."""
    match = re.fullmatch(r"counts_([1-9]\d{0,8})", name)
    return int(match[1]) if match else None


def format_counts(counts: ArrayLike) -> list[str]:
    """Format counts as `3=990 5=10`, which a spreadsheet reads as neither a time nor a formula.

    Args:
        counts: Shape (rows, classes).

    Returns:
        A cell for each row, with the non-zero counts in decreasing order.
    """
    values = np.asarray(counts)
    rows, labels = values.nonzero()
    order = np.lexsort((-values[rows, labels], rows))
    pairs = map("{}={}".format, labels[order].tolist(), values[rows, labels][order].tolist())
    return [" ".join(islice(pairs, length)) for length in np.count_nonzero(values, 1).tolist()]


def escape_cell(cell: object) -> str:
    """Return `cell` as one line of valid Unicode that a spreadsheet will not run as a formula."""
    if not isinstance(cell, str):
        return str(cell)
    # Bytes of a file name that are not UTF-8 arrive as lone surrogates.
    text = " ".join(cell.splitlines()).encode(errors="backslashreplace").decode()
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def unescape_cell(cell: str) -> str:
    """Return `cell` without the apostrophe that `escape_cell` puts before a formula."""
    is_escaped = cell.startswith("'") and cell[1:].lstrip().startswith(_FORMULA_PREFIXES)
    return cell[1:] if is_escaped else cell


def format_table(rows: Iterable[Iterable[object]], delimiter: str = "\t") -> str:
    """Return `rows` as delimited text, with each cell escaped by `escape_cell`."""
    return join_cells((map(escape_cell, row) for row in rows), delimiter)


def join_cells(rows: Iterable[Iterable[object]], delimiter: str = "\t") -> str:
    """Return `rows` as delimited text. Cells of text must already be escaped."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()
