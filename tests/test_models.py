"""Pretrained models, their cards and their records."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import stn_core as stn
from stn_core.data.datasets import load_standard_dataset
from stn_core.evaluation.pretrained_records import list_recorded_models
from stn_core.models.card import read_card
from stn_core.paths import PRETRAINED
from tests.toys import GALLERY


@pytest.mark.parametrize("name", [m for m in stn.shipped_models() if "imagenet" not in m])
@torch.no_grad()
def test_pretrained_model_classifies_its_gallery(name):
    model = stn.load_model(name)
    files = sorted((GALLERY / model.card.data).glob("[0-9]*.png"))
    labels = model(torch.stack([stn.read_image(file, model) for file in files])).argmax(1)
    correct = [model.card.classes[i] == f.stem[3:] for i, f in zip(labels, files, strict=True)]
    assert sum(correct) >= 0.75 * len(files)
    assert (model.card.name, model.training) == (name, False)
    assert all(p.dtype == torch.float32 for p in model.parameters())


@pytest.mark.parametrize(("name", "min_accuracy"), [("mnist-stn", 0.992), ("cifar10-stn", 0.83)])
def test_card_reports_test_set_accuracy(name, min_accuracy):
    model = stn.load_model(name)
    assert model.card.accuracy.clean >= min_accuracy
    try:
        data = load_standard_dataset(model.card.data, train=False, download=False)
    except stn.InputError:
        pytest.skip("the test set is not in the data directory")
    images = torch.tensor(data.pixels(slice(None))) / 255
    with torch.inference_mode():
        labels = torch.cat([model(batch).argmax(1) for batch in images.split(100)])
    accuracy = (labels.numpy() == data.labels).mean()
    assert accuracy == pytest.approx(model.card.accuracy.clean, abs=3e-4)


@pytest.mark.parametrize(("name", "max_flops"), [("cifar10-stn", 160e6), ("cifar10-margin", 320e6)])
def test_model_size_is_within_budget(name, max_flops):
    model = stn.load_model(name)
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, 32, 32))
    assert counter.get_total_flops() < max_flops
    assert sum(file.stat().st_size for file in PRETRAINED.rglob("*")) < 50e6


@pytest.mark.parametrize("name", [m for m in list_recorded_models() if "imagenet" not in m])
def test_records_agree_with_pretrained_weights(name):
    model, runs = stn.load_model(name), stn.shipped_runs(name)
    assert {(run.sha256, run.noise) for run in runs} == {(model.card.sha256, model.card.noise)}
    assert len({run.sigma for run in runs}) == len(runs) >= 8
    assert all(len(run.idx) >= 1000 for run in runs)
    # Test image 0 is in the gallery. The noise depends on the device, so the counts are compared
    # as two binomial samples.
    x = stn.read_image(min((GALLERY / model.card.data).iterdir()), model)
    for run in runs[::3]:
        label, recorded, _ = run.votes[100][0]
        total = 100 if run.vote_counts is None else min(100, run.vote_counts[0])
        options = {"n": 100, "noise": run.noise, "seed": 0, "precision": "float32"}
        count = stn.certify(model, x, sigma=run.sigma, device="cpu", **options).counts[label]
        table = [[count, 100 - count], [recorded, total - recorded]]
        assert stats.fisher_exact(table).pvalue > 1e-4


@pytest.mark.parametrize("name", list_recorded_models())
def test_records_name_pretrained_weights(name):
    assert {run.sha256 for run in stn.shipped_runs(name)} == {read_card(name).sha256}


MODIFICATIONS = {
    "write through .data": lambda model: model[0].weight.data.view(-1)[7].add_(1e-3),
    "swap two classes": lambda model: model[-1].bias.data.copy_(model[-1].bias.flip(0)),
    "buffer": lambda model: model[1].running_var.mul_(2),
    "layer": lambda model: model.__setitem__(2, nn.Tanh()),
    "attribute": lambda model: setattr(model, "mirror", not model.mirror),
    "tuple attribute": lambda model: setattr(model[0], "padding", (0, 0)),
    "hook": lambda model: model[0].register_forward_hook(lambda *_: None),
    "forward": lambda model: setattr(model, "forward", torch.zeros_like),
    "dtype": lambda model: model.bfloat16(),
}


@pytest.mark.parametrize("modification", MODIFICATIONS)
def test_matches_card_detects_modification(modification, mnist):
    model = copy.deepcopy(mnist)
    assert model.matches_card()
    MODIFICATIONS[modification](model)
    assert not model.matches_card()


def test_matches_card_ignores_mode_layout_and_pickling(mnist):
    model = pickle.loads(pickle.dumps(mnist))
    assert model.train().to(memory_format=torch.channels_last).matches_card()


@pytest.fixture
def renamed(tmp_path):
    return shutil.copytree(PRETRAINED / "mnist-stn", tmp_path / "cifar10-plain")


def test_metadata_comes_from_card_not_directory_name(renamed):
    card = stn.load_model(renamed).card
    assert (card.data, card.recipe, card.sigma_range) == ("mnist", "stn", (0, 1.2))
    assert card.describe_mismatch(1.2, "gaussian") is None
    assert "from 0 to 1.2, not 1.5" in card.describe_mismatch(1.5, "gaussian")
    assert "not Laplace" in card.describe_mismatch(0.5, "laplace")


def test_name_of_both_pretrained_model_and_directory_is_rejected(renamed, monkeypatch):
    monkeypatch.chdir(renamed.parent)
    with pytest.raises(stn.InputError, match=r"both.*\./cifar10-plain"):
        stn.load_model("cifar10-plain")
    for directory in ("./cifar10-plain", Path("cifar10-plain")):
        assert stn.load_model(directory).card.data == "mnist"
    monkeypatch.chdir(PRETRAINED)
    assert stn.load_model("cifar10-plain").card.data == "cifar10"


def test_other_weights_are_rejected(renamed):
    shutil.copy(PRETRAINED / "cifar10-stn" / "model.safetensors", renamed)
    with pytest.raises(stn.InputError, match="SHA-256"):
        stn.load_model(renamed)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"format": 5}, "newer"), ({"classes": 5}, "classes"), ({"classes": ["a"]}, "does not fit")],
)
def test_invalid_card_raises_input_error(renamed, fields, message):
    card = renamed / "card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | fields))
    with pytest.raises(stn.InputError, match=message):
        stn.load_model(renamed)


@pytest.mark.parametrize("name", ["mnist", "mnist-margin-soft", "cifar10-stn-narrow"])
def test_unknown_name_lists_pretrained_models(name):
    with pytest.raises(stn.InputError, match=r"There is no model.*mnist-stn"):
        stn.load_model(name)
