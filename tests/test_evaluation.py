"""Evaluating a data set: the same records however the run goes, and nothing overwritten."""

import copy
import csv
import importlib.util
import os
import shutil
import signal
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import special
from torch.utils.data import DataLoader, TensorDataset

import stn_core as stn
from stn_core.evaluation import executors
from stn_core.evaluation.records import format_counts, get_columns, join_cells
from stn_core.sampling.noise import derive_seed
from stn_core.sampling.sampler import Sampler
from stn_core.validation import MAX_VOTES
from tests.toys import GRAY_IMAGE, Linear, run_stn

OPTIONS = {"sigma": [0.5, 2.5], "n": 150, "seed": 0}
MARGINS = np.array([-0.4, -0.05, 0.0, 0.05, 0.2, 0.3, 0.45] + [0.1, 0.15, 0.25] * 4)


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [row | {"time": ""} for row in csv.DictReader(file, delimiter="\t")]


def make_linear_dataset(margins=MARGINS):
    """Images of class 1 at the given signed distances from the boundary of `Linear(0)`."""
    offsets = torch.tensor(margins, dtype=torch.float32)[:, None] * Linear().direction
    return TensorDataset(GRAY_IMAGE + offsets.view(-1, 1, 4, 4), torch.ones(len(margins)).long())


def convert_to_format_1(path, n, **options):
    columns = get_columns(n, version=1, **options)
    rows = [[(row | {"format": 1})[name] for name in columns] for row in read_rows(path)]
    path.write_text(join_cells([columns, *rows]), encoding="utf-8", newline="")


@pytest.fixture
def complete(mnist, digit_directory, tmp_path):
    stn.evaluate(mnist, digit_directory, tmp_path / "complete.tsv", **OPTIONS)
    return tmp_path / "complete.tsv"


@pytest.fixture(scope="module")
def cluster():
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield cluster.scheduler_address, client


def test_rows_equal_the_certificates_of_certify(complete, mnist, digit_directory):
    rows = read_rows(complete)
    assert list(rows[0])[:6] == ["idx", "label", "predict", "radius", "correct", "time"]
    assert len(rows) == 40
    assert "-1" in {row["predict"] for row in rows}
    for row in rows:
        x = stn.read_image(digit_directory / row["file"], mnist)
        settings = {"sigma": float(row["sigma"]), "seed": derive_seed(0, int(row["idx"]))}
        expected = stn.certify(mnist, x, n=150, confidence=0.999, **settings)
        assert row["label"] == row["file"][0]  # by name, though the directory has no 8
        assert int(row["predict"]) == (-1 if expected.label is None else expected.label)
        assert expected.radius - 1e-6 <= float(row["radius"]) <= expected.radius
        assert row["correct"] == str(int(row["predict"] == row["label"]))
        counts = stn.certify(mnist, x, n=100, **settings).counts
        assert [row["counts_100"]] == format_counts([counts])


def test_adaptive_rows_are_fixed_n_certificates_at_every_budget(tmp_path):
    model, dataset = Linear(0), make_linear_dataset()
    stn.evaluate(model, dataset, tmp_path / "a.tsv", sigma=0.15, n=3000, seed=3)
    [run] = stn.read_records(tmp_path / "a.tsv")
    assert (run.vote_counts[0], run.vote_counts[6], run.pilot_votes) == (100, 3000, 50)
    assert 100 < run.vote_counts[3] < 3000
    assert run.compute_mean_votes() == run.vote_counts.mean() + 50
    assert (run.stated <= MARGINS.clip(0)).all()
    assert stn.certified_radii(run) == pytest.approx(run.stated, abs=1e-6)
    for n, confidence, bound in [(300, 0.9, "renyi"), (3000, 0.99, "pixeldp")]:
        actual = stn.certified_radii(run, n=n, confidence=confidence, bound=bound)
        for idx in range(7):
            options = {"n": min(n, run.vote_counts[idx]), "seed": derive_seed(3, idx)}
            c = stn.certify(model, dataset[idx][0], sigma=0.15, confidence=confidence, **options)
            assert actual[idx] == pytest.approx(c.radii[bound] if c.label == 1 else -1)


def test_pilot_shares_no_votes_with_the_certificate(tmp_path, monkeypatch):
    calls, sample_counts = [], Sampler.sample_counts

    def record_call(self, requests, *arguments):
        calls.append({(request.start, request.stop) for request in requests})
        return sample_counts(self, requests, *arguments)

    monkeypatch.setattr(Sampler, "sample_counts", record_call)
    stn.evaluate(Linear(0), make_linear_dataset([0.3]), tmp_path / "a.tsv", sigma=0.01, n=1000)
    assert calls == [{(executors.PILOT_START, executors.PILOT_START + 25)}, {(0, 1000)}]
    assert executors.PILOT_START >= MAX_VOTES


@pytest.mark.parametrize("options", [{}, {"fixed_n": True}, {"radius": [0.1, 0.25]}])
def test_rows_are_independent_of_the_window_size(options, tmp_path, monkeypatch):
    options = options | {"sigma": [0.15, 0.3], "n": 1000, "seed": 0}
    stn.evaluate(Linear(0), make_linear_dataset(), tmp_path / "large.tsv", **options)
    monkeypatch.setattr(executors, "_MAX_WINDOW_TASKS", 1)
    stn.evaluate(Linear(0), make_linear_dataset(), tmp_path / "small.tsv", **options)
    rows = read_rows(tmp_path / "small.tsv")
    assert rows == read_rows(tmp_path / "large.tsv")
    assert ({row["votes"] for row in rows} == {"1000"}) == ("fixed_n" in options)


def test_target_radii_give_the_accuracy_of_all_votes(mnist, digit_directory, tmp_path):
    options, radii = {"sigma": 0.7, "n": 2000, "seed": 0, "device": "cpu"}, [0, 0.7, 1.1]
    target_options = {"radius": radii, "bound": "renyi"}
    stn.evaluate(mnist, digit_directory, tmp_path / "all", fixed_n=True, **options)
    stn.evaluate(mnist, digit_directory, tmp_path / "targets", **options, **target_options)
    [full], [run] = (stn.read_records(tmp_path / name) for name in ("all", "targets"))
    assert (run.target_radii, run.bound, run.votes) == (tuple(radii), "renyi", {})
    expected = stn.certified_accuracy(stn.certified_radii(full, bound="renyi"), radii)
    assert 0 < expected[2] < expected[1]
    actual = stn.certified_accuracy(stn.certified_radii(run), radii)
    assert actual == pytest.approx(expected, abs=0.051)
    assert run.compute_mean_votes() < 0.5 * 2000
    with pytest.raises(stn.InputError, match=r"asked 0\.0 0\.7 1\.1"):
        stn.evaluate(
            mnist, digit_directory, tmp_path / "targets", radius=1, bound="renyi", **options
        )


def test_target_radii_spend_votes_on_undecided_images(tmp_path):
    # Image i is at distance 0.02 i from the boundary, so its vote probability is Φ(0.2 i).
    model, data, radii = Linear(0), make_linear_dataset(0.02 * np.arange(20)), [0, 0.1, 0.17]
    options = {"sigma": 0.1, "n": 2000, "seed": 0, "device": "cpu"}
    stn.evaluate(model, data, tmp_path / "targets", radius=radii, bound="renyi", **options)
    [run] = stn.read_records(tmp_path / "targets")
    # On the boundary, midway between two target radii, and beyond all of them.
    undecided, between, beyond = run.vote_counts[[0, 4, 19]]
    assert (undecided, between) == (2000, 100) and beyond < 0.5 * 2000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bound": "renyi"}, "bound goes with a radius"),
        ({"radius": 1, "fixed_n": True}, "fixed_n cannot apply"),
        ({"radius": 1, "bound": "cohen", "noise": "laplace"}, "bound"),
        ({"sigma": []}, "sigma must have at least one value"),
        ({"out": "a.tsv.gz"}, "out must name an uncompressed file"),
        ({"model": "mnist-stn"}, "load_model"),
        ({"data": [(GRAY_IMAGE, 2)]}, "labels from 0 to 1"),
    ],
)
def test_invalid_arguments_are_rejected(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defaults = {"model": Linear(0), "data": make_linear_dataset(), "out": "a.tsv", "sigma": 0.1}
    with pytest.raises(stn.InputError, match=message):
        stn.evaluate(**defaults | options)
    assert not list(tmp_path.glob("a.*"))


def test_seed_is_fresh_and_a_resume_reads_it_from_the_file(tmp_path):
    def evaluate_into(name, **options):
        return stn.evaluate(Linear(0), make_linear_dataset(), tmp_path / name, sigma=0.2, **options)

    first, second = evaluate_into("a.tsv"), evaluate_into("b.tsv")
    assert first.seed != second.seed
    assert stn.read_records(first.path)[0].seed == first.seed
    (tmp_path / "cut.tsv").write_bytes(first.path.read_bytes()[:2000])
    resumed = evaluate_into("cut.tsv")
    assert read_rows(resumed.path) == read_rows(first.path)
    assert repr(resumed).replace("cut.tsv", "a.tsv") == repr(first)
    assert read_rows(evaluate_into("c.tsv", seed=first.seed).path) == read_rows(first.path)
    with pytest.raises(stn.InputError, match="pilot 25, not 0"):
        evaluate_into("a.tsv", fixed_n=True)


def test_truncated_file_resumes_to_the_same_records(complete, mnist, digit_directory, tmp_path):
    (truncated := tmp_path / "truncated.tsv").write_bytes(complete.read_bytes()[:3000])
    stn.evaluate(mnist, digit_directory, truncated, **OPTIONS)
    assert read_rows(truncated) == read_rows(complete)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": 200}, "another n"),
        ({"seed": 1}, "seed 0, not 1"),
        ({"sigma": 0.5}, "σ = 2.5"),
        ({"noise": "laplace"}, "noise gaussian"),
        ({"precision": "bfloat16"}, "precision"),
        ({"images": 3}, "other images"),
    ],
)
def test_resume_refuses_other_settings(complete, mnist, digit_directory, change, message):
    before = complete.read_bytes()
    with pytest.raises(stn.InputError, match=message):
        stn.evaluate(mnist, digit_directory, complete, **OPTIONS | change)
    assert complete.read_bytes() == before


def test_resume_refuses_other_files(complete, mnist, digit_directory, tmp_path):
    (notes := tmp_path / "notes.tsv").write_text("my notes")
    with pytest.raises(stn.InputError, match="not as `stn evaluate` wrote it"):
        stn.evaluate(mnist, digit_directory, notes, **OPTIONS)
    assert notes.read_text() == "my notes"
    shutil.copy(digit_directory / "7" / "00-7.png", digit_directory / "0" / "00.png")
    with pytest.raises(stn.InputError, match="other images"):
        stn.evaluate(mnist, digit_directory, complete, **OPTIONS)


@pytest.mark.parametrize("version", [1, 2])
def test_resume_refuses_other_pixels_under_the_same_names(
    complete, mnist, digit_directory, version
):
    if version == 1:
        convert_to_format_1(complete, 150, has_target_radii=False)
    stn.evaluate(mnist, digit_directory, complete, **OPTIONS)
    before, path = complete.read_bytes() + b"19\tpartial", digit_directory / "7" / "00-7.png"
    complete.write_bytes(before)
    Image.open(path).rotate(30).save(path)
    with pytest.raises(stn.InputError, match=r"7/00-7\.png differs in content or preprocessing"):
        stn.evaluate(mnist, digit_directory, complete, **OPTIONS)
    assert complete.read_bytes() == before


def test_resume_refuses_another_input_shape(tmp_path):
    layers = [torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(4, 2)]
    model, out = torch.nn.Sequential(*layers), tmp_path / "a.tsv"
    stn.evaluate(model, [(torch.ones(1, 8, 8), 0)], out, sigma=0.1, n=10)
    with pytest.raises(stn.InputError, match="shape 1x8x8, not 1x4x4"):
        stn.evaluate(model, [(torch.ones(1, 4, 4), 0)], out, sigma=0.1, n=10)


@pytest.mark.parametrize("options", [{}, {"radius": 0.5}])
def test_format_1_file_of_a_directory_resumes_in_its_format(
    options, mnist, digit_directory, tmp_path
):
    path = tmp_path / "a.tsv"
    options = (options or {"fixed_n": True}) | {"sigma": 1.0, "n": 300, "images": 5}
    stn.evaluate(mnist, digit_directory, path, **options)
    convert_to_format_1(path, 300, has_target_radii="radius" in options)
    expected = read_rows(path)
    path.write_bytes(path.read_bytes()[:-300])
    summary = stn.evaluate(mnist, digit_directory, path, **options | {"fixed_n": False})
    assert (read_rows(path), summary.clean_accuracy) == (expected, None)


def test_resume_refuses_modified_weights(complete, mnist, digit_directory, tmp_path):
    modified = copy.deepcopy(mnist)
    next(modified.parameters()).data *= 1.01
    with pytest.raises(stn.InputError, match=r"not mnist-stn \(modified\)"):
        stn.evaluate(modified, digit_directory, complete, **OPTIONS)
    stn.evaluate(Linear(0), make_linear_dataset(), tmp_path / "a.tsv", sigma=0.1, n=10)
    with pytest.raises(stn.InputError, match="sha256"):
        stn.evaluate(Linear(0.1), make_linear_dataset(), tmp_path / "a.tsv", sigma=0.1, n=10)


def test_second_writer_is_refused_also_through_a_symlink(tmp_path):
    arguments = Linear(0), make_linear_dataset()
    (tmp_path / "link.tsv").symlink_to(tmp_path / "a.tsv")

    def start_second_writer(done, total):
        stn.evaluate(*arguments, tmp_path / "link.tsv", **OPTIONS)

    with pytest.raises(stn.InputError, match="Another evaluation"):
        stn.evaluate(*arguments, tmp_path / "a.tsv", progress=start_second_writer, **OPTIONS)


def test_non_image_files_do_not_change_the_records(complete, mnist, digit_directory, tmp_path):
    for name in (".DS_Store", "README.md", "7/.DS_Store", "7/._00-7.png", "7/README", ".git/a.png"):
        (digit_directory / name).parent.mkdir(exist_ok=True)
        (digit_directory / name).write_text("not an image")
    (digit_directory / "7" / "00-7.png").rename(digit_directory / "7" / "00-7.PNG")
    stn.evaluate(mnist, digit_directory, tmp_path / "a.tsv", **OPTIONS)
    rows = [row | {"file": row["file"].lower()} for row in read_rows(tmp_path / "a.tsv")]
    assert rows == read_rows(complete)


def test_invalid_directory_is_explained(mnist, digit_directory, tmp_path):
    (digit_directory / "9" / "empty.png").write_bytes(b"")
    with pytest.raises(stn.InputError, match=r"empty\.png: The file is empty"):
        stn.evaluate(mnist, digit_directory, tmp_path / "a.tsv", sigma=0.5, n=10)
    (digit_directory / "9").rename(digit_directory / "nine")
    with pytest.raises(stn.InputError, match="'nine' names none"):
        stn.evaluate(mnist, digit_directory, tmp_path / "b.tsv", sigma=0.5, n=10)


def test_names_are_never_formulas(mnist, digit_directory, tmp_path):
    directory = digit_directory.rename(tmp_path / "=1+1")
    for _ in range(2):  # the second call resumes
        stn.evaluate(mnist, directory, tmp_path / "a.tsv", sigma=0.5, n=10, images=2)
    assert [row["data"] for row in read_rows(tmp_path / "a.tsv")] == ["'=1+1"] * 2
    assert stn.read_records(tmp_path / "a.tsv")[0].data == "=1+1"


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems require Unicode file names")
def test_records_of_a_directory_describe_it_even_if_not_utf_8(mnist, digit_directory, tmp_path):
    (digit_directory / "7" / "00-7.png").rename(
        digit_directory / "7" / os.fsdecode(b'caf\xe9\t".png')
    )
    for _ in range(2):  # the second call resumes
        stn.evaluate(mnist, digit_directory, tmp_path / "a.tsv", sigma=0.5, n=10, name="Ruë Sîlü")
    [run] = stn.read_records(tmp_path / "a.tsv")
    assert '7/caf\\xe9\t".png' in run.files
    assert (run.model, run.data, run.n, run.confidence) == ("Ruë Sîlü", "digits", 10, 0.999)
    assert (run.num_classes, run.input_shape, run.class_names[7]) == (10, (1, 28, 28), "7")
    assert len(set(run.image_hashes)) == len(run.files) == 20


def test_dataset_and_loader_give_the_true_radii_of_a_linear_model(tmp_path):
    model, dataset = Linear(0).train(), make_linear_dataset()
    options = {"sigma": 0.25, "n": 20_000, "seed": 0}
    summary = stn.evaluate(model, dataset, tmp_path / "dataset.tsv", **options)
    stn.evaluate(model, DataLoader(dataset, 4, shuffle=True), tmp_path / "loader.tsv", **options)
    assert read_rows(tmp_path / "loader.tsv") == read_rows(tmp_path / "dataset.tsv")
    assert model.training
    radii = summary.radii[0.25]
    assert radii[MARGINS > 0] == pytest.approx(MARGINS[MARGINS > 0] - 0.02, abs=0.02)
    assert (radii[MARGINS <= 0] == -1).all()
    [run] = stn.read_records(summary.path)
    assert run.clean_accuracy == summary.clean_accuracy == np.mean(MARGINS > 0)
    assert run.votes[100][4, 1] == pytest.approx(100 * special.ndtr(0.2 / 0.25), abs=13)


def test_accuracy_near_chance_is_a_warning(tmp_path, recwarn):
    options = {"sigma": 0.1, "n": 20}
    stn.evaluate(Linear(0), make_linear_dataset([0.3] * 20), tmp_path / "good.tsv", **options)
    assert not [warning for warning in recwarn if "near chance" in str(warning.message)]
    with pytest.warns(UserWarning, match=r"clean accuracy is 50\.0%, near chance.*mean and std"):
        stn.evaluate(Linear(0), make_linear_dataset([0.3, -0.3] * 10), tmp_path / "a", **options)


def test_command_evaluates_a_standard_data_set(tiny_mnist, tmp_path, capsys):
    arguments = ["evaluate", "--data", "mnist", "--data-dir", tiny_mnist, "--sigma", "64/255"]
    out = tmp_path / "a.tsv"
    assert run_stn(*arguments, "--model", "mnist-stn", "--images", 4, "--out", out) == 0
    assert [row["idx"] for row in read_rows(out)] == ["0", "5", "10", "15"]
    output = capsys.readouterr().out
    assert "Clean accuracy of the base classifier: 100.0%" in output
    assert "n ≤ 1,000, 99.9% confidence" in output
    assert run_stn(*arguments, "--model", "cifar10-stn", "--out", tmp_path / "b.tsv") == 2
    assert "cannot classify mnist" in capsys.readouterr().err


def test_command_warns_of_accuracy_near_chance(digit_directory, tmp_path, capsys):
    for directory in list(digit_directory.iterdir()):
        directory.rename(tmp_path / f"{(int(directory.name) + 1) % 10}")
    digit_directory.rmdir()
    arguments = ["--data", tmp_path, "--sigma", 0.5, "--n", 10, "--out", tmp_path / "a.tsv"]
    assert run_stn("evaluate", "--model", "mnist-stn", *arguments) == 0
    assert "near chance for 10 classes" in capsys.readouterr().err


def test_cluster_runs_a_factory_that_workers_cannot_import(
    cluster, digit_directory, tmp_path, monkeypatch
):
    (tmp_path / "local_layers.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        return super().forward(x.flatten(1))\n"
    )
    (tmp_path / "local_factory.py").write_text(
        "import local_layers\ndef build():\n    return local_layers.Net(784, 10)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = stn.load_model("local_factory:build", shape=[1, 28, 28], mean=[0], std=[1])
    address, client = cluster
    assert set(client.run(importlib.util.find_spec, "local_layers").values()) == {None}
    options = {"sigma": 0.5, "n": 300, "seed": 0, "images": 4, "device": "cpu"}
    stn.evaluate(model, digit_directory, tmp_path / "local.tsv", **options)
    stn.evaluate(model, digit_directory, tmp_path / "cluster.tsv", scheduler=address, **options)
    assert read_rows(tmp_path / "cluster.tsv") == read_rows(tmp_path / "local.tsv")


def test_cluster_that_loses_a_worker_gives_the_same_records(
    cluster, mnist, digit_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("stn_core.evaluation.cluster._VOTES_PER_WINDOW", {"cpu": 400})
    options = {"sigma": [0.5, 1.2], "n": 400, "seed": 0, "device": "cpu"}
    stn.evaluate(mnist, digit_directory, tmp_path / "local.tsv", **options)
    address, client = cluster
    pids, killed = client.run(os.getpid), []

    def kill_busiest_worker(done, total):
        if not killed:
            processing = client.processing()
            killed.append(pids[max(processing, key=lambda worker: len(processing[worker]))])
            os.kill(killed[0], signal.SIGKILL)

    out = tmp_path / "cluster.tsv"
    stn.evaluate(
        mnist, digit_directory, out, scheduler=address, progress=kill_busiest_worker, **options
    )
    assert killed
    assert read_rows(out) == read_rows(tmp_path / "local.tsv")
