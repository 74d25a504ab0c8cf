"""Split delimited text into typed columns, however a spreadsheet has saved it."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from stn_core.certificates.confidence_bounds import Ints
from stn_core.certificates.radii import BOUND_NAMES
from stn_core.errors import InputError
from stn_core.evaluation.records import COHEN_COLUMNS, unescape_cell
from stn_core.validation import Noise

REQUIRED_COLUMNS = COHEN_COLUMNS[:4]
_MAX_TITLE_LINES = 50
_MAX_RADIUS = 100
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f]\d{3})+")
_COUNTS = re.compile(r" *+(?:[0-9]{1,9}+=[0-9]{1,9}+(?![0-9]) *+)++")
_COUNTS_LINES = re.compile(rf"(?:{_COUNTS.pattern}\n)++")
_LABEL_BITS = 30


@dataclass(frozen=True)
class Table:
    """Text cells under normalized column names.

    Attributes:
        header: The name of each column.
        cells: An array of strings, of shape (rows, columns).
        line_numbers: Each row's line number in its file.
    """

    header: list[str]
    cells: NDArray[np.object_]
    line_numbers: Ints

    def __len__(self) -> int:
        return len(self.cells)

    def select_rows(self, indices: slice | Ints) -> "Table":
        """Return the table of the rows at `indices`, in that order."""
        return Table(self.header, self.cells[indices], self.line_numbers[indices])

    def get_cells(self, name: str) -> list[str]:
        """Return the text of each cell of the column `name`."""
        cells: list[str] = self.cells[:, self.header.index(name)].tolist()
        return cells

    def parse_column(self, name: str) -> list[Any]:
        """Return the value of each cell of the column `name`, or [] if there is no such column."""
        if name not in self.header:
            return []
        cells, values = self.get_cells(name), {}
        parse, expected = _PARSERS.get(name, (_parse_integer, "a whole number"))
        is_constant = cells[0] == cells[-1] and cells.count(cells[0]) == len(cells)
        for cell in cells[:1] if is_constant else dict.fromkeys(cells):
            try:
                values[cell] = parse(cell)
            except (ValueError, KeyError):
                raise self._make_cell_error(name, cells.index(cell), expected) from None
        return [values[cells[0]]] * len(cells) if is_constant else [values[c] for c in cells]

    def parse_counts(self, name: str, totals: Ints, *, allow_top_two: bool) -> Ints:
        """Parse a column of cells such as `3=990 5=10`.

        Args:
            name: The column.
            totals: The number of votes that each row must have.
            allow_top_two: Whether a cell with two classes may omit the remaining ones.

        Returns:
            A row for each cell: the top class, its count and the runner-up's count.
        """
        cells = self.get_cells(name)
        text = "\n".join(cells) + "\n"
        if text.count("\n") != len(cells) or not _COUNTS_LINES.fullmatch(text):
            is_valid = np.array([_COUNTS.fullmatch(cell) is not None for cell in cells])
        else:
            numbers = np.fromstring(text.replace("=", " "), dtype=np.int64, sep=" ")
            labels, counts = numbers[0::2], numbers[1::2]
            characters = np.frombuffer(text.encode(), np.uint8)
            pair_counts = (characters == ord("=")).cumsum()[characters == ord("\n")]
            lengths = np.diff(pair_counts, prepend=0)
            starts = lengths.cumsum() - lengths
            keys = counts << _LABEL_BITS | labels
            top_keys = np.maximum.reduceat(keys, starts)
            c1, top_labels = np.divmod(top_keys, 1 << _LABEL_BITS)
            is_top = keys == top_keys.repeat(lengths)
            c2 = np.maximum.reduceat(np.where(is_top, 0, counts), starts)
            omitted = totals - np.add.reduceat(counts, starts)
            is_valid = (omitted == 0) | ((omitted > 0) & (lengths == 2) & (c2 > 0) & allow_top_two)
            is_valid &= (np.add.reduceat(is_top, starts) == 1) & (c1 > 0)
            if is_valid.all():
                return np.stack([top_labels, c1, c2], axis=1)
        row = int(is_valid.argmin())
        raise self._make_cell_error(name, row, f"{totals[row]} votes written like '3=90 5=10'")

    def _make_cell_error(self, name: str, row: int, expected: str) -> InputError:
        cell = self.get_cells(name)[row][:40]
        return InputError(f"Line {self.line_numbers[row]}: {name} is {cell!r}, not {expected}.")


def iter_tables(lines: Iterable[str], max_rows: int | None = None) -> Iterator[Table]:
    """Find the header and the delimiter, and split the non-empty lines below the header.

    Args:
        lines: The lines of a records file.
        max_rows: The most rows in one table, to bound memory. By default there is one table.

    Yields:
        Consecutive non-empty tables.
    """
    remaining = iter(lines)
    header, delimiter, header_line = _find_header(remaining)
    width = max(i for i, name in enumerate(header) if name) + 1
    reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    # One flat list instead of a list for each row, which would keep the garbage collector busy.
    cells: list[str] = []
    line_numbers: list[int] = []

    def build_table() -> Table:
        array = np.fromiter(cells, object, len(cells)).reshape(-1, width)
        return Table(header[:width], array, np.array(line_numbers))

    try:
        for row in reader:
            if not (row and row[0].strip()) and not "".join(row).strip():
                continue
            line_numbers.append(header_line + reader.line_num)
            if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                raise InputError(
                    f"Line {line_numbers[-1]} has {len(row)} cells, but the header has {width}."
                )
            del row[width:]
            cells += row
            if len(line_numbers) == max_rows:
                yield build_table()
                cells, line_numbers = [], []
    except csv.Error as error:
        raise InputError(f"Line {header_line + reader.line_num} cannot be read: {error}.") from None
    if line_numbers:
        yield build_table()


def _find_header(lines: Iterator[str]) -> tuple[list[str], str, int]:
    """Consume `lines` through the header, and return its names, delimiter and line number."""
    for line_number, line in enumerate(islice(lines, _MAX_TITLE_LINES), 1):
        for delimiter in "\t;,| ":
            [cells] = csv.reader(
                [line[:10_000]], delimiter=delimiter, skipinitialspace=delimiter == " "
            )
            header = ["_".join(re.findall("[a-z0-9]+", cell.lower())) for cell in cells]
            if set(REQUIRED_COLUMNS) <= set(header):
                return header, delimiter, line_number
    raise InputError(
        f"No line names the columns {', '.join(REQUIRED_COLUMNS)}. "
        "Expected a file written by `stn evaluate` or by Cohen et al.'s certify.py."
    )


def _parse_integer(cell: str) -> int:
    text = cell.strip().replace("−", "-")
    if text.isdecimal() and len(text) <= 15:
        return int(text)
    if _GROUPED_DIGITS.fullmatch(text):
        text = re.sub(r"\D", "", text)
    value = float(text.replace(",", "."))
    if not value.is_integer() or abs(value) > 1e15:
        raise ValueError
    return int(value)


def _parse_decimal(cell: str) -> float:
    # No radius or σ is in the thousands, so a comma can only be a decimal comma.
    value = float(cell.replace(",", "."))
    if not 0 <= value <= _MAX_RADIUS:
        raise ValueError
    return value


def _parse_confidence(cell: str) -> float:
    text = cell.strip()
    value = round(_parse_decimal(text[:-1]) / 100, 15) if "%" in text else _parse_decimal(text)
    if not 0.5 <= value < 1:
        raise ValueError
    return value


def _parse_seed(cell: str) -> int | None:
    """None if a spreadsheet has rounded the seed to a form such as 5.6E+14."""
    return int(cell) if cell.strip().isdecimal() else None


def _make_choice_parser(*choices: str) -> tuple[Callable[[str], str], str]:
    return lambda cell: choices[choices.index(cell.strip().lower())], " or ".join(choices)


_DECIMAL = f"a number from 0 to {_MAX_RADIUS}; a spreadsheet may have lost its point"
_TEXT_COLUMNS = "model data sha256 precision device engine file class image_hash".split()
# For each column that is not an integer: its parser, and a description of a valid cell.
_PARSERS: dict[str, tuple[Callable[[str], object], str]] = {
    "radius": (_parse_decimal, _DECIMAL),
    "sigma": (_parse_decimal, _DECIMAL),
    "confidence": (_parse_confidence, "a number from 0.5 to below 1"),
    "seed": (_parse_seed, "a whole number"),
    "noise": _make_choice_parser(*get_args(Noise)),
    "bound": _make_choice_parser("best", *BOUND_NAMES),
    "shape": (lambda cell: tuple(map(int, cell.split("x"))), "a shape like 3x32x32"),
    "asked": (lambda cell: tuple(map(_parse_decimal, cell.split())), "space-separated radii"),
    **dict.fromkeys(_TEXT_COLUMNS, (lambda cell: unescape_cell(cell.strip()), "text")),
}
