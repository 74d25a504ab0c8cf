"""Files that earlier releases wrote still open, resume and repeat.

tests/released/write_fixtures.py wrote each directory with that release's code. Its manifest holds
the commands that were run, and the values that the release computed from the files.
"""

import base64
import csv
import gzip
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import stn_core as stn
from stn_core.evaluation.attack_records import AttackRecord
from stn_core.training import run as training_run
from tests.toys import run_stn

RELEASED_DIRECTORY = Path(__file__).parent / "released"
MANIFESTS = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(RELEASED_DIRECTORY.glob("*/manifest.json"))
}
IMAGE = "../digits/7/00-7.png"


def list_fixtures(kind):
    return [(version, name) for version, manifest in MANIFESTS.items() for name in manifest[kind]]


@pytest.fixture
def manifest(version, tmp_path, monkeypatch):
    """Change to a writable copy of the release's directory, and return its manifest."""
    for name in (version, "digits", "data"):
        shutil.copytree(RELEASED_DIRECTORY / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / version)
    monkeypatch.setenv("STN_DATA_DIR", str(tmp_path / "data"))
    return MANIFESTS[version]


def run_on_cpu(command, *arguments):
    return run_stn(*shlex.split(command), "--device", "cpu", *arguments)


def compute_logits(name, **spec):
    model = stn.load_model(name, **spec)
    with torch.no_grad():
        return model(stn.read_image(IMAGE, model)[None])[0].tolist()


def read_rows(path):
    """Read a record file's rows, without the column that differs between runs."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        return [row | {"time": None} for row in csv.DictReader(file, delimiter="\t")]


@pytest.mark.parametrize(("version", "card_format"), [("0.1.0", 1), ("0.4.0", 3)])
def test_convolutional_model_gives_the_released_logits(manifest, card_format):
    assert json.loads(Path("tiny/card.json").read_text())["format"] == card_format
    assert compute_logits("tiny") == pytest.approx(manifest["models"]["tiny"], abs=1e-4)
    model = stn.load_model("tiny")
    assert stn.certify(model, stn.read_image(IMAGE, model), sigma=0.25, n=100).label == 7


@pytest.mark.parametrize("version", ["0.2.0"])
def test_backbone_model_gives_the_released_logits(manifest):
    assert json.loads(Path("backbone/card.json").read_text())["format"] == 2
    weights = gzip.decompress(Path("backbone/model.safetensors.gz").read_bytes())
    Path("backbone/model.safetensors").write_bytes(weights)
    image = np.random.default_rng(0).normal(0.5, 0.25, (1, 3, 224, 224))
    with torch.no_grad():
        logits = stn.load_model("backbone")(torch.from_numpy(image).float())[0, :10]
    assert logits.tolist() == pytest.approx(manifest["models"]["backbone"], abs=1e-3)


@pytest.mark.parametrize("version", ["0.5.0"])
def test_finetuned_model_gives_the_released_logits(manifest, monkeypatch):
    assert json.loads(Path("finetuned/card.json").read_text())["format"] == 4
    monkeypatch.syspath_prepend(RELEASED_DIRECTORY)
    logits = compute_logits("finetuned", factory="released_backbone:build_backbone")
    assert logits == pytest.approx(manifest["models"]["finetuned"], abs=1e-3)


@pytest.mark.parametrize(("version", "name"), list_fixtures("checkpoints"))
def test_checkpoint_resumes_by_its_original_command(manifest, name, monkeypatch, capsys):
    completed_steps, train = [], training_run.train

    def train_with_progress(plan, out, **options):
        progress = lambda step, *_: completed_steps.append(step)  # noqa: E731
        return train(plan, out, **options | {"progress": progress})

    monkeypatch.setattr(training_run, "train", train_with_progress)
    expected = manifest["checkpoints"][name]
    assert run_on_cpu(expected["command"]) == 0, capsys.readouterr().err
    assert completed_steps == [4, 5]
    # Processors with bfloat16 train in it, and Muon used it on all processors before 0.4.0.
    assert compute_logits(name) == pytest.approx(expected["logits"], abs=0.15)


@pytest.mark.parametrize(("version", "name"), list_fixtures("records"))
def test_records_give_the_released_radii(manifest, name):
    radii = {str(run.sigma): stn.certified_radii(run) for run in stn.read_records(name)}
    expected = manifest["records"][name]["radii"]
    assert radii.keys() == expected.keys()
    for sigma in expected:
        assert radii[sigma] == pytest.approx(expected[sigma], abs=1e-6)


@pytest.mark.parametrize(("version", "name"), list_fixtures("records"))
def test_interrupted_evaluation_resumes_by_its_original_command(manifest, name, capsys):
    expected = read_rows(name)
    lines = Path(name).read_bytes().splitlines(keepends=True)
    Path(name).write_bytes(b"".join(lines[:4]) + lines[4][:20])
    assert run_on_cpu(manifest["records"][name]["command"]) == 0, capsys.readouterr().err
    rows = read_rows(name)
    assert len(rows) == len(expected)
    # The any-time rule has changed, so the new rows of a --radius file may stop at another n.
    row_count = 3 if name == "radius.tsv" else len(expected)
    for row, expected_row in zip(rows[:row_count], expected, strict=False):
        assert (expected_row | {"format": row["format"]}).items() <= row.items()
    assert [row["predict"] for row in rows] == [row["predict"] for row in expected]


@pytest.mark.parametrize(("version", "name"), list_fixtures("certificates"))
def test_certificate_repeats_its_counts(manifest, version, name):
    saved = json.loads(Path(name).read_text("utf-8"))
    model = stn.load_model(saved["model"])
    assert model.card.sha256 == saved["sha256"]
    image = stn.read_image(base64.b64decode(saved["input_png"]), model)
    options = {key: saved[key] for key in ("sigma", "n", "noise", "seed", "precision", "device")}
    counts = stn.certify(model, image, **options).counts
    assert counts == saved["counts"]
    options = {key: saved[key] for key in ("sigma", "noise", "confidence", "anytime")}
    recomputed = stn.certify_votes(counts, **options)
    assert recomputed.label == saved["label"]
    # The any-time rule of releases up to 0.4.0 gave other radii from the same counts.
    has_former_rule = saved["anytime"] and version in ("0.1.0", "0.2.0", "0.4.0")
    assert (recomputed.radii == pytest.approx(saved["radii"])) != has_former_rule


@pytest.mark.parametrize(("version", "name"), list_fixtures("certificates"))
def test_certificate_json_keeps_its_keys(manifest, name, capsys):
    assert run_on_cpu(manifest["certificates"][name]["command"], "--seed", 0, "--json") == 0
    saved = json.loads(Path(name).read_text("utf-8"))
    assert saved.keys() <= json.loads(capsys.readouterr().out).keys()


@pytest.mark.parametrize(("version", "name"), list_fixtures("attacks"))
def test_attack_json_repeats(manifest, name, capsys):
    saved = json.loads(Path(name).read_text("utf-8"))
    assert run_on_cpu(manifest["attacks"][name]["command"], "--seed", saved["seed"], "--json") == 0
    repeated = json.loads(capsys.readouterr().out)
    assert saved.keys() <= repeated.keys()
    assert repeated["distance"] == pytest.approx(saved["distance"], abs=1e-3)
    for key in saved.keys() - {"distance", "precision", "format"}:
        assert repeated[key] == saved[key], key


def test_attack_record_opens_with_all_its_values():
    text = (RELEASED_DIRECTORY / "0.2.0" / "attack-record.json").read_text()
    saved, opened = json.loads(text), AttackRecord.model_validate_json(text).model_dump()
    assert saved.pop("format") == 1
    for saved_curve, curve in zip(saved.pop("curves"), opened["curves"], strict=True):
        assert saved_curve.items() <= curve.items()
    assert saved.items() <= opened.items()


def test_commands_on_released_cards_give_valid_plans(monkeypatch, capsys):
    plans = []

    def record_plan(plan, out, **options):
        plans.append(plan)
        raise SystemExit(0)

    monkeypatch.setattr(training_run, "train", record_plan)
    commands = {command for manifest in MANIFESTS.values() for command in manifest["card_commands"]}
    for command in sorted(commands):
        arguments = shlex.split(command)[1:]
        assert run_stn(*arguments) == 0, (command, capsys.readouterr().err)
        for option in ("--recipe", "--epochs", "--weight", "--seed"):
            if option in arguments:
                assert str(getattr(plans[-1], option[2:])) == arguments[arguments.index(option) + 1]
    assert len(plans) == len(commands) > 20


@pytest.mark.parametrize("version", ["0.4.0"])
@pytest.mark.parametrize("name", ["mnist-plain", "mnist-madry"])
def test_released_command_with_options_that_its_recipe_ignores_still_trains(manifest, name, capsys):
    [command] = [command for command in manifest["card_commands"] if command.endswith(name)]
    assert "--sigma-max" in command
    shorter = ["--epochs", 1, "--width", 0.25, "--out", "repeated"]
    assert run_on_cpu(command.removeprefix("stn "), *shorter) == 0, capsys.readouterr().err
    assert stn.load_model("repeated").card.recipe == name.removeprefix("mnist-")
