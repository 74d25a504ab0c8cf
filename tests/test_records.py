"""Reading records: size limits, encodings, the protocol, and the pretrained models' files."""

import gc
import gzip
import tracemalloc
import weakref

import numpy as np
import pytest

import stn_core as stn
from stn_core.evaluation import pretrained_records
from stn_core.evaluation.curves import compute_average_radius
from stn_core.evaluation.reader import MAX_MEGABYTES
from tests.toys import GALLERY

COHEN_LOG = b"idx\tlabel\tpredict\tradius\tcorrect\ttime\n0\t3\t3\t0.5\t1\t0:00:15\n"
HEADER = "idx\tlabel\tpredict\tradius\tsigma\tn\tconfidence\tmodel\tformat"
TARGET_RADII = f"{HEADER}\tasked\tbound\tcounts\n0\t3\t3\t0.5\t1\t900\t0.5\tm\t1\t0.5\trenyi\t3=50"


def make_records(*cells, model="m", confidence=0.999, votes=100, version=2):
    rows = [
        f"{i}\t0\t0\t0\t1\t300\t{confidence}\t{model}\t{version}\t{votes}\t{cell}\t{cell}"
        for i, cell in enumerate(cells)
    ]
    return "\n".join([f"{HEADER}\tvotes\tcounts_100\tcounts_300", *rows])


@pytest.mark.parametrize("content", [COHEN_LOG, TARGET_RADII.encode()])
@pytest.mark.parametrize("argument", [{"n": 7}, {"confidence": 0.9999}, {"bound": "pixeldp"}])
def test_stated_radii_reject_another_protocol(content, argument):
    [run] = stn.read_records(content)
    with pytest.raises(stn.InputError, match=f"^{next(iter(argument))} must be .*omitted"):
        stn.certified_radii(run, **argument)
    with pytest.raises(stn.InputError, match="nonsense"):
        stn.certified_radii(run, bound="nonsense")


def test_stated_radii_accept_their_own_protocol():
    [run], [log] = stn.read_records(TARGET_RADII.encode()), stn.read_records(COHEN_LOG)
    assert stn.certified_radii(run, n=900, confidence=0.5, bound="renyi").tolist() == [0.5]
    assert stn.certified_radii(log, bound="cohen").tolist() == [0.5]
    assert (log.n, log.confidence, log.budgets) == (None, None, [])


@pytest.mark.parametrize("confidence", ["0.9", "0,9", "90%"])
def test_radii_default_to_the_confidence_of_the_run(confidence):
    [run] = stn.read_records(make_records("0=90 2=10", confidence=confidence).encode())
    expected = stn.certify_votes([90, 10], sigma=1, confidence=0.9).radius
    assert stn.certified_radii(run).tolist() == [expected]
    with pytest.raises(stn.InputError, match=r"n must be one of .*\[100, 300\], got 0"):
        stn.certified_radii(run, n=0)


def test_rows_of_different_confidence_are_separate_runs():
    first, second = make_records("0=100"), make_records("0=100", confidence=0.5)
    runs = stn.read_records(f"{first}\n{second.splitlines()[1]}".encode())
    assert [run.confidence for run in runs] == [0.999, 0.5]


def test_counts_parse_in_any_order_and_with_only_the_top_two():
    [run] = stn.read_records(make_records("5=10 0=70 999=20", "0=60 3=30", "7=100").encode())
    assert run.votes[300].tolist() == [[0, 70, 20], [0, 60, 30], [7, 100, 0]]


@pytest.mark.parametrize(
    "cell", ["", "0=99", "0=101", "0=50 0=50", "0=60 1=20 2=10", "0=110 1=-10", "0=1e2", "0=50=50"]
)
def test_invalid_counts_are_explained(cell):
    with pytest.raises(stn.InputError, match=r"Line 3: counts_100 is .* not 100 votes"):
        stn.read_records(make_records("0=100", cell).encode())


@pytest.mark.parametrize("votes", [0, -5])
def test_rows_without_votes_are_rejected(votes):
    with pytest.raises(stn.InputError, match="Line 2"):
        stn.read_records(make_records("0=0", votes=votes).encode())


def test_newer_format_is_rejected():
    with pytest.raises(stn.InputError, match="format 3, from a newer"):
        stn.read_records(make_records("0=100", version=3).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Ruë Sîlü", "90° 1€", "café"])
def test_names_read_as_typed_in_any_encoding(name, encoding):
    content = make_records(*["0=100"] * 500, model=name).encode(encoding)
    assert stn.read_records(content)[0].model == name


def test_gzip_is_read_and_a_truncated_one_is_explained():
    compressed = gzip.compress(COHEN_LOG)
    assert stn.read_records(compressed)[0].stated.tolist() == [0.5]
    with pytest.raises(stn.InputError, match="truncated or corrupt"):
        stn.read_records(compressed[:-12])


@pytest.mark.parametrize("is_compressed", [False, True])
def test_oversized_file_is_refused_without_being_read_whole(is_compressed, tmp_path):
    with (path := tmp_path / "large.tsv").open("wb") as file:
        if is_compressed:
            file.write(gzip.compress(bytes(10**7)) * 200)
        else:
            file.truncate(2 * 10**9)
    tracemalloc.start()
    with pytest.raises(stn.InputError, match="over the limit of 50 MB"):
        stn.read_records(path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < (3 * MAX_MEGABYTES if is_compressed else 1) * 10**6


def test_cached_radii_do_not_keep_a_run_alive():
    [run] = stn.read_records(make_records("0=100").encode())
    assert stn.certified_radii(run) is stn.certified_radii(run)
    references = weakref.ref(run), weakref.ref(run.label)
    del run
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_average_radius_counts_errors_as_zero():
    assert compute_average_radius(np.array([-1, 0.5, 1.0, -1])) == 0.375


def test_compressed_records_give_the_same_radii(mnist, tmp_path, monkeypatch):
    data = [(path, int(path.stem[-1])) for path in sorted((GALLERY / "mnist").glob("*.png"))]
    for name, sigma, n in [("a", [0.5, 1.5], 100), ("b", 1.2, 400)]:
        stn.evaluate(mnist, data, tmp_path / name, sigma=sigma, n=n, seed=0)
        content = pretrained_records.compress_records(tmp_path / name)
        (tmp_path / f"example.{name}.tsv.gz").write_bytes(content)
    monkeypatch.setattr(pretrained_records, "RECORDS_DIRECTORY", tmp_path)
    assert pretrained_records.list_recorded_models() == ["example"]
    runs = pretrained_records.shipped_runs.__wrapped__("example")
    assert [(run.sigma, run.n) for run in runs] == [(0.5, 100), (1.2, 400), (1.5, 100)]
    [expected] = stn.read_records(tmp_path / "b")
    assert len(gzip.decompress(content)) < 0.9 * (tmp_path / "b").stat().st_size
    for n in expected.budgets:
        assert (stn.certified_radii(runs[1], n=n) == stn.certified_radii(expected, n=n)).all()
