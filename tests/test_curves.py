"""Reading logs as people save them, and the curves computed from records."""

import numpy as np
import pytest
from scipy import stats

import stn_core as stn
from stn_core.evaluation.curves import compute_envelope, compute_wilson_interval
from tests.synthetic_records import make_run

COHEN_LOG = (
    "idx\tlabel\tpredict\tradius\tcorrect\ttime\n"
    "0\t3\t3\t0.512\t1\t0:00:15.2\n"
    "20\t7\t-1\t0.0\t0\t0:00:15.1\n"
    "1040\t4\t2\t0.9\t0\t0:00:15.3\n"
    "1060\t1\t1\t1.234\t1\t0:00:15.3\n"
)
RESAVED_LOGS = {
    "as written": COHEN_LOG.encode(),
    "Excel CSV": COHEN_LOG.replace("\t", ",").replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel Unicode text": COHEN_LOG.replace("\n", "\r\n").encode("utf-16"),
    "German": COHEN_LOG.replace("\t", ";").replace(".", ",").replace("10", "1.0").encode("cp1252"),
    "title and gaps": f"Résultats\t\t\n\n{COHEN_LOG}\t\t\t\t\t\n".replace("idx", " IDX").encode(
        "cp1252"
    ),
    "quoted": ('"' + COHEN_LOG.replace("\t", '","').replace("\n", '"\n"')[:-1]).encode(),
    "sorted": "\n".join(sorted(COHEN_LOG.splitlines(), reverse=True)).encode(),
}


@pytest.mark.parametrize("variant", RESAVED_LOGS)
def test_cohen_log_is_parsed_identically_in_each_spreadsheet_format(variant):
    [run] = stn.read_records(RESAVED_LOGS[variant])
    assert run.idx.tolist() == [0, 20, 1040, 1060]
    assert stn.certified_radii(run).tolist() == [0.512, -1, -1, 1.234]
    assert stn.certified_accuracy(run.stated, [0, 0.512, 0.6, 2]).tolist() == [0.5, 0.5, 0.25, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "No line names the columns"),
        ("PK\x03\x04", "workbook"),
        (COHEN_LOG.splitlines()[0], "no rows"),
        (COHEN_LOG.replace("1.234", "1234"), "Line 5: radius is '1234'.*lost its point"),
        (COHEN_LOG.replace("0.512", "nan"), "Line 2: radius"),
        (COHEN_LOG.replace("1040", "20"), "Image 20 has more than one row"),
        (COHEN_LOG[:-16], "Line 5 has 4 cells"),
        ("idx,label,predict,radius,noise\n0,1,1,0.5,laplacian", "not gaussian or laplace"),
        ("idx,label,predict,radius,format\n0,1,1,0.5,99", "newer"),
        ("idx,label,predict,radius,sigma,counts_100\n0,1,1,0.5,1,1=99", "not 100 votes"),
    ],
)
def test_invalid_file_raises_input_error(content, message):
    with pytest.raises(stn.InputError, match=message):
        stn.read_records(content.encode())


@pytest.mark.parametrize("bound", ["renyi", "pixeldp", "cohen"])
def test_each_bound_is_recomputed_from_counts(bound):
    run = make_run(0.5, ["0=900 2=60 1=40", "1=1000", "0=510 1=490"])
    expected = stn.certify_votes([900, 40, 60], sigma=0.5, confidence=0.9).radii[bound]
    radii = stn.certified_radii(run, confidence=0.9, bound=bound)
    assert radii.tolist() == pytest.approx([expected, -1, -1])


def test_interval_is_wilson_and_envelope_is_pointwise_maximum():
    expected = stats.binomtest(37, 50).proportion_ci(method="wilson")
    assert compute_wilson_interval(37 / 50, 50) == pytest.approx(tuple(expected))
    assert compute_envelope([np.array([0.2, 0.2]), np.array([-1, 0.9])], [0.1, 0.5]).tolist() == [
        1,
        0.5,
    ]
