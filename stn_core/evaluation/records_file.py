"""An evaluation's output file: locked, checked before a resume, and only ever appended to."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from stn_core.errors import InputError
from stn_core.evaluation import records
from stn_core.evaluation.table import Table, iter_tables

_ROWS_PER_TABLE = 2000
_MAX_HEADER_BYTES = 10_000


class RecordsFile:
    """The records at `path`, which need not exist yet.

    Attributes:
        path: The file.
        version: The format of the existing file, or else the current one.
        columns: The header of that format.
    """

    def __init__(self, path: Path, n: int, *, has_target_radii: bool) -> None:
        self.path, self.version = path, records.FORMAT
        self.columns = records.get_columns(n, has_target_radii=has_target_radii)
        self._complete_bytes = 0
        if not path.exists() or path.stat().st_size == 0:
            return
        with path.open("rb") as file:
            header = file.readline(_MAX_HEADER_BYTES).decode(errors="replace")
        for version in range(1, records.FORMAT + 1):
            columns = records.get_columns(n, has_target_radii=has_target_radii, version=version)
            if header == records.join_cells([columns]):
                self.version, self.columns = version, columns
                return
        if not header.startswith("\t".join([*records.COHEN_COLUMNS, "sigma", "n"])):
            raise self.make_error("is not as `stn evaluate` wrote it")
        raise self.make_error("was made with another n, radius or format, or saved again since")

    def make_error(self, reason: str) -> InputError:
        """Return the error that refuses to resume, where `reason` continues "exists and"."""
        return InputError(
            f"{self.path} exists and {reason}. It is unchanged; choose another output file."
        )

    def iter_existing_rows(self) -> Iterator[Table]:
        """Yield the complete rows that the file already has, a bounded number at a time."""
        if not self.path.exists() or self.path.stat().st_size == 0:
            return
        try:
            yield from iter_tables(self._iter_complete_lines(), _ROWS_PER_TABLE)
        except InputError as error:
            raise self.make_error(f"has a damaged row ({str(error).rstrip('.')})") from None

    def check_settings(self, table: Table, settings: Mapping[str, object]) -> None:
        """Raise `InputError` unless every row of `table` has each value of `settings`."""
        for name, value in settings.items():
            if name in self.columns:
                for cell in set(table.get_cells(name)) - {records.escape_cell(value)}:
                    raise self.make_error(f"was made with {name} {cell}, not {value}")

    def discard_partial_row(self) -> None:
        """Drop a last line that a kill cut short. `iter_existing_rows` must be exhausted first."""
        if self._complete_bytes:
            os.truncate(self.path, self._complete_bytes)

    def append_rows(
        self, settings: Mapping[str, object], values: Mapping[str, Sequence[object]]
    ) -> None:
        """Append rows, after the header if the file is new.

        Args:
            settings: The columns with one value for all rows.
            values: The other columns, with text already escaped.
        """
        row_count = len(values["idx"])
        columns = [
            values[name] if name in values else [records.escape_cell(settings[name])] * row_count
            for name in self.columns
        ]
        with self.path.open("a", encoding="utf-8", newline="") as file:
            header = [] if file.tell() else [self.columns]
            file.write(records.join_cells([*header, *zip(*columns, strict=True)]))

    def _iter_complete_lines(self) -> Iterator[str]:
        byte_count = 0
        with self.path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    byte_count += len(line)
                    yield line.decode(errors="replace")
        self._complete_bytes = byte_count


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold the lock on the output file `path`, or raise `InputError` if another run holds it."""
    if path.is_dir() or path.suffix.lower() == ".gz":
        raise InputError(f"out must name an uncompressed file such as votes.tsv, got {path}.")
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        acquired = lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another evaluation is writing to {path}.") from None
    with acquired:
        yield
