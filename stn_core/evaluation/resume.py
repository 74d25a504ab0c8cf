"""Check that an existing file's rows belong to this evaluation, before it is extended."""

import numpy as np

from stn_core.data.base import Dataset
from stn_core.evaluation.executors import Executor, Task, VotingPlan
from stn_core.evaluation.records import format_counts
from stn_core.evaluation.records_file import RecordsFile
from stn_core.evaluation.table import Table
from stn_core.evaluation.writer import ResultGrid, compute_hash_cell, get_file_cell
from stn_core.sampling.noise import derive_seed
from stn_core.validation import Noise

_OTHER_PIXELS = "was made from other images: {} differs in content or preprocessing"


def read_seed(file: RecordsFile) -> int | None:
    """Return the seed in the first row of `file`, or None if it has no rows."""
    table = next(file.iter_existing_rows(), None)
    seed: int | None = table.parse_column("seed")[0] if table else None
    return seed


def restore_rows(file: RecordsFile, table: Table, grid: ResultGrid) -> None:
    """Add the rows of `table` to `grid`, or refuse `file` if it has another image or σ."""
    names = ("idx", "label", "predict", "radius", "sigma", "base_predict")
    values = {name: table.parse_column(name) for name in names}
    if extra := set(values["sigma"]) - set(grid.sigmas):
        raise file.make_error(f"holds σ = {min(extra)}, which this run leaves out")
    if not np.isin(values["idx"], grid.indices).all():
        raise file.make_error("was made from other images")
    grid.add_rows(values)


def check_images(file: RecordsFile, table: Table, dataset: Dataset) -> None:
    """Refuse `file` unless each row has the label, file name and pixel digest of `dataset`."""
    names = table.get_cells("file")
    hashes = table.parse_column("image_hash") or [None] * len(names)
    rows = zip(table.parse_column("idx"), table.parse_column("label"), names, hashes, strict=True)
    for idx, label, name, image_hash in dict.fromkeys(rows):
        if (label, name) != (dataset.labels[idx], get_file_cell(dataset, idx)):
            raise file.make_error("was made from other images")
        if image_hash is not None and image_hash != compute_hash_cell(dataset.pixels(idx)):
            raise file.make_error(_OTHER_PIXELS.format(name or f"image {idx}"))


def check_votes(
    file: RecordsFile, table: Table, dataset: Dataset, executor: Executor, noise: Noise, seed: int
) -> None:
    """Refuse `file` unless sampling each row's votes again gives the same counts.

    This verifies rows that have no pixel digest: they are what the present pixels give.

    Args:
        file: The file to resume.
        table: Some of its rows.
        dataset: The data set of this evaluation.
        executor: Samples the votes.
        noise: The noise distribution.
        seed: The file's seed.
    """
    keys = zip(table.parse_column("idx"), table.parse_column("sigma"), strict=True)
    cells = dict(zip(keys, table.get_cells(file.columns[-1]), strict=True))
    totals = {key: _sum_counts(cell) for key, cell in cells.items()}
    if 0 in totals.values():
        raise file.make_error("has a damaged row")
    for n in sorted(set(totals.values())):
        tasks = (
            Task(idx, 0, "", dataset.pixels(idx), sigma, derive_seed(seed, idx))
            for (idx, sigma), total in totals.items()
            if total == n
        )
        for window, result in executor.iter_windows(tasks, VotingPlan(n, noise)):
            for task, cell in zip(window, format_counts(result.counts[:, -1]), strict=True):
                if cell != cells[task.idx, task.sigma]:
                    raise file.make_error(_OTHER_PIXELS.format(dataset.files[task.idx]))


def _sum_counts(cell: str) -> int:
    counts = [pair.partition("=")[2] for pair in cell.split()]
    return sum(int(count) for count in counts if count.isdecimal())
