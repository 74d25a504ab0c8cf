"""Read evaluation records: ours or those of Cohen et al.'s code, also from a spreadsheet."""

import gzip
import io
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stn_core.certificates.confidence_bounds import Floats, Ints
from stn_core.data.text import decode_text
from stn_core.errors import InputError
from stn_core.evaluation.records import FORMAT, get_column_budget
from stn_core.evaluation.table import REQUIRED_COLUMNS, Table, iter_tables
from stn_core.validation import Noise

MAX_MEGABYTES = 50
_MAX_BYTES = MAX_MEGABYTES * 10**6
# Rows belong to one run only if they agree in all of these columns.
_RUN_COLUMNS = "sha256 model data noise sigma n confidence bound asked precision".split()


@dataclass(frozen=True, eq=False)
class Run:
    """The records of one model at one σ on one set of images, in the order of `idx`.

    A protocol field that the file does not state is None or empty.

    Attributes:
        model: The model's name.
        sha256: The digest of its weights.
        data: "mnist", "cifar10", or the name of a data directory or Dataset.
        noise: The noise distribution.
        sigma: Its standard deviation.
        idx: Each image's index in the data set.
        label: Each image's true class.
        stated: The file's own radius where the prediction is correct, and −1 elsewhere.
        votes: For each budget, a row an image: the top class, its count and the runner-up's.
            Empty for Cohen et al.'s logs and for runs with `target_radii`.
        vote_counts: The votes behind each image's row. At budget b it uses min(b, this).
        pilot_votes: The further votes that each image took to choose its vote count.
        target_radii: Those of a `--radius` run, the only radii at which its accuracy is as high
            as `n` allows.
        bound: The bound of `stated`.
        n: The most votes that an image could take.
        confidence: The confidence of `stated`.
        seed: The seed of the evaluation.
        precision: The arithmetic of the base classifier.
        device: The type of device that voted.
        num_classes: The model's number of classes.
        input_shape: The shape of one model input.
        class_names: The name of each class in `label`.
        files: Each image's path within a data directory.
        image_hashes: A digest of each image's preprocessed pixels.
        base_predictions: The base classifier's label for each image without noise.
    """

    model: str
    sha256: str
    data: str
    noise: Noise
    sigma: float | None
    idx: Ints
    label: Ints
    stated: Floats
    votes: dict[int, Ints]
    vote_counts: Ints | None = None
    pilot_votes: int = 0
    target_radii: tuple[float, ...] = ()
    bound: str = "best"
    n: int | None = None
    confidence: float | None = None
    seed: int | None = None
    precision: str = ""
    device: str = ""
    num_classes: int | None = None
    input_shape: tuple[int, ...] | None = None
    class_names: dict[int, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    image_hashes: tuple[str, ...] = ()
    base_predictions: Ints | None = None

    @property
    def budgets(self) -> list[int]:
        """The values of n at which radii can be recomputed, in increasing order."""
        return sorted(self.votes)

    @property
    def clean_accuracy(self) -> float | None:
        """The base classifier's accuracy without noise, if the file records it."""
        if self.base_predictions is None:
            return None
        return float(np.mean(self.base_predictions == self.label))

    def compute_mean_votes(self, n: int | None = None) -> float | None:
        """Compute the mean number of votes that an image took.

        Args:
            n: A budget. By default the run's own, where the pilot votes are counted too.

        Returns:
            The mean, or None if the file does not record vote counts.
        """
        if self.vote_counts is None:
            return None
        if n is not None and n != self.n:
            return float(np.minimum(self.vote_counts, n).mean())
        return float(self.vote_counts.mean()) + self.pilot_votes

    def __repr__(self) -> str:
        names = ("model", "data", "noise", "sigma", "n", "confidence", "bound", "target_radii")
        stated = [f"{name}={value!r}" for name in names if (value := getattr(self, name))]
        return f"Run({', '.join(stated)}, images={len(self.idx)})"


def read_records(source: str | Path | bytes) -> list[Run]:
    """Read a file written by `evaluate` in any release, or by Cohen et al.'s certify.py.

    Args:
        source: A path or the file's content. It may be gzipped, or saved again by a spreadsheet
            as CSV or TSV. The limit is `MAX_MEGABYTES`, before and after decompression.

    Returns:
        The runs in the file, sorted by model and then σ.
    """
    if isinstance(source, bytes):
        content = source
    else:
        _check_size(Path(source).stat().st_size)
        with Path(source).open("rb") as file:
            content = file.read(_MAX_BYTES + 1)  # a pipe has no size
    _check_size(len(content))
    if content.startswith(b"\x1f\x8b"):
        content = _read_gzip(content)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("Expected CSV or TSV text, got a workbook or a zip archive.")
    table = next(iter_tables(decode_text(content).splitlines()), None)
    if table is None:
        raise InputError("The file has a header but no rows.")
    if (version := max(table.parse_column("format"), default=1)) > FORMAT:
        raise InputError(
            f"The file has format {version}, from a newer STN Explorer; this one reads up to "
            f"format {FORMAT}. Upgrade to open it."
        )
    keys = [table.parse_column(name) for name in _RUN_COLUMNS if name in table.header]
    groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for row, key in enumerate(zip([None] * len(table), *keys, strict=True)):
        groups[key].append(row)
    indices = np.array(table.parse_column("idx"))
    runs = [
        _build_run(table.select_rows(np.array(rows)[indices[rows].argsort()]))
        for rows in groups.values()
    ]
    return sorted(runs, key=lambda run: (run.model, run.sigma or 0))


def _check_size(byte_count: int) -> None:
    if byte_count > _MAX_BYTES:
        raise InputError(f"The file is over the limit of {MAX_MEGABYTES} MB of uncompressed text.")


def _read_gzip(content: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(content)) as file:
            decompressed = file.read(_MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The gzip file is truncated or corrupt: {error}.") from None
    _check_size(len(decompressed))
    return decompressed


def _build_run(table: Table) -> Run:
    """Build the run of rows that share a protocol and are sorted by `idx`."""
    first_row = table.select_rows(slice(1))

    def get_setting(name: str, default: Any = None) -> Any:
        return next(iter(first_row.parse_column(name)), default)

    def get_array(name: str) -> Ints | None:
        return np.array(table.parse_column(name)) if name in table.header else None

    idx, label, predict, radius = (np.array(table.parse_column(name)) for name in REQUIRED_COLUMNS)
    if len(duplicates := idx[1:][idx[1:] == idx[:-1]]):
        raise InputError(f"Image {duplicates[0]} has more than one row at the same σ.")
    sigma = get_setting("sigma")
    budgets = sorted(filter(None, map(get_column_budget, table.header))) if sigma else []
    vote_counts, votes = get_array("votes"), {}
    if budgets:
        vote_counts = np.full(len(idx), budgets[-1]) if vote_counts is None else vote_counts
        allow_top_two = get_setting("format", 1) >= 2
        for n in budgets:
            totals = np.minimum(vote_counts, n)
            votes[n] = table.parse_counts(f"counts_{n}", totals, allow_top_two=allow_top_two)
    stated = np.where((predict == label) & (predict >= 0), radius, -1)
    stated.flags.writeable = False
    files = tuple(table.parse_column("file"))
    return Run(
        model=get_setting("model", ""),
        sha256=get_setting("sha256", ""),
        data=get_setting("data", ""),
        noise=get_setting("noise", "gaussian"),
        sigma=sigma,
        idx=idx,
        label=label,
        stated=stated,
        votes=votes,
        vote_counts=vote_counts,
        pilot_votes=get_setting("pilot", 0),
        target_radii=get_setting("asked", ()),
        bound=get_setting("bound", "best"),
        n=get_setting("n"),
        confidence=get_setting("confidence"),
        seed=get_setting("seed"),
        precision=get_setting("precision", ""),
        device=get_setting("device", ""),
        num_classes=get_setting("num_classes"),
        input_shape=get_setting("shape"),
        class_names=dict(zip(label.tolist(), table.parse_column("class"), strict=False)),
        files=files if any(files) else (),
        image_hashes=tuple(table.parse_column("image_hash")),
        base_predictions=get_array("base_predict"),
    )
