"""Fine-tuning a backbone: its features, its head, and the model directory that results."""

import json
import shlex
import shutil
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn

import stn_core as stn
from stn_core.models.features import FeatureExtractor
from stn_core.models.finetuned import LinearHead
from stn_core.training import data, head, loop
from stn_core.training.tensor_file import TensorFile
from tests.toys import GALLERY, run_stn

FACTORY = "finetune_networks:build_network"
FACTORY_SOURCE = """
from torch import nn

def build_network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
        nn.Dropout(), nn.Linear(8, 2), nn.Softmax(1),
    )
"""
SPEC = {"shape": (3, 16, 16), "mean": (0.5,), "std": (0.25,)}
PLAN = stn.Plan(data="colors", recipe="stn", start_from=FACTORY, **SPEC)
FULL_STEP_COUNT = head._MIN_STEP_COUNT


def write_color_images(directory, count, size):
    """Write `count` random images in each of three classes, which differ in their mean color."""
    generator = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        (directory / name).mkdir(parents=True)
        for index in range(count):
            pixels = generator.integers(0, 100, (size, size, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(directory / name / f"{index}.png")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(head, "_MIN_STEP_COUNT", 40)
    Path("finetune_networks.py").write_text(FACTORY_SOURCE)
    write_color_images(Path("colors"), 10, 16)


def train_model(out, plan=PLAN, **changes):
    return stn.train(replace(plan, **changes), out, device="cpu")


def read_weight_names(directory):
    return set(safetensors.torch.load_file(Path(directory) / "model.safetensors"))


def test_head_has_its_own_default_stability_weight():
    assert "--weight 1.0 " in train_model("model", epochs=2).commands[-1]


def test_features_are_the_last_layers_input_despite_a_softmax():
    model, images = stn.load_model(FACTORY, **SPEC), torch.rand(3, 3, 16, 16)
    expected = model.network[:5]((images - 0.5) / 0.25)
    assert torch.allclose(FeatureExtractor(model)(images), expected)


@pytest.mark.parametrize(
    ("name", "feature_count"),
    [("timm:test_vit", 2 * 64), ("timm:test_convnext", 64), ("squeezenet1_1", 512)],
)
def test_features_of_library_networks_have_the_width_of_their_last_layer(name, feature_count):
    network = timm.create_model(name[5:]) if ":" in name else torchvision.models.get_model(name)
    torch.save(network.state_dict(), "weights.pt")
    model = stn.load_model(name, weights="weights.pt")
    features = FeatureExtractor(model)(torch.rand(2, *model.card.input_shape))
    assert features.shape == (2, feature_count)


def test_head_matches_scikit_learns_logistic_regression(tmp_path, monkeypatch):
    monkeypatch.setattr(head, "_MIN_STEP_COUNT", FULL_STEP_COUNT)
    labels = torch.arange(60) % 3
    rows = 3 + 2 * torch.randn(60, 20, generator=torch.Generator().manual_seed(0))
    rows[:, :3] += 2 * nn.functional.one_hot(labels)
    plan = stn.Plan(data="x", recipe="plain", epochs=1, batch_size=256, learning_rate=0.02)
    linear_head = LinearHead(20, 3)
    with (tmp_path / "rows").open("w+b") as file:
        features = TensorFile(file, (20,), torch.float32, torch.device("cpu"))
        features.append(rows.repeat(2, 1))
        head.train_head(linear_head, features, labels, plan)
    standardized = (rows - rows.mean(0)) / (rows - rows.mean(0)).std()
    reference = LogisticRegression(C=1 / head._L2_PENALTY).fit(standardized, labels)
    probabilities = linear_head(rows).softmax(1).detach().numpy()
    assert probabilities == pytest.approx(reference.predict_proba(standardized), abs=0.02)


@pytest.mark.parametrize(
    "recipe", ["plain", "gaussian", "stn", "stability", "consistency", "margin", "trades", "madry"]
)
def test_each_recipe_learns_new_classes_and_stores_only_the_head(recipe):
    card = train_model("model", recipe=recipe, epochs=2, measure_on="colors", learning_rate=0.05)
    assert (card.format, card.classes, card.accuracy.clean) == (4, ("blue", "green", "red"), 1)
    assert all(name.startswith("head.") for name in read_weight_names("model"))
    model = stn.load_model("model", factory=FACTORY)
    image = stn.read_image("colors/green/0.png", model)
    assert int(model(image[None]).argmax()) == 1


def test_train_all_changes_the_backbone_but_not_its_batch_statistics():
    train_model("frozen", epochs=1)
    train_model("all", epochs=1, train_all=True)
    train_model("again", stn.Plan(data="colors", recipe="stn", start_from="all", factory=FACTORY))
    frozen, trained, again = (
        stn.load_model(name, factory=FACTORY).extractor.classifier.network
        for name in ("frozen", "all", "again")
    )
    assert not torch.equal(trained[0].weight, frozen[0].weight)
    assert torch.equal(trained[1].running_mean, frozen[1].running_mean)
    assert torch.equal(again[0].weight, trained[0].weight)


def test_card_runs_its_factory_only_when_the_caller_names_it():
    train_model("model", epochs=1)
    sys.modules.pop("finetune_networks")
    for spec in ({}, {"factory": "other:build_network"}):
        with pytest.raises(stn.InputError, match=f"would import and call '{FACTORY}'"):
            stn.load_model("model", **spec)
    assert "finetune_networks" not in sys.modules
    card = json.loads(Path("model/card.json").read_text())
    card["finetuned"]["copy_name"] = FACTORY
    Path("model/card.json").write_text(json.dumps(card))
    with pytest.raises(stn.InputError, match="copy_name"):
        stn.load_model("model")


def test_model_votes_in_int8_and_can_be_attacked():
    train_model("model", epochs=2, learning_rate=0.05)
    model = stn.load_model("model", factory=FACTORY)
    image = stn.read_image("colors/green/0.png", model)
    certificate = stn.certify(
        model, image, sigma=0.1, n=100, precision="int8", device="cpu", seed=0
    )
    assert (certificate.precision, certificate.label) == ("int8", 1)
    attack = stn.attack(
        model, image, 1, sigma=0.1, epsilon=16, steps=5, n=100, device="cpu", seed=0
    )
    assert int(model(attack.image[None]).argmax()) != 1


def test_changed_backbone_is_refused():
    train_model("model", epochs=1)
    path = "model/backbone/weights.safetensors"
    weights = {name: value + 1 for name, value in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(weights, path)
    with pytest.raises(stn.InputError, match="that backbone now has"):
        stn.load_model("model", factory=FACTORY)


def test_command_prints_time_and_advice_and_its_card_repeats_it(capsys):
    command = f"train --data colors --recipe stn --start-from {FACTORY} --shape 3,16,16 --mean 0.5"
    assert run_stn(*command.split(), "--std", 0.25, "--device", "cpu", "--out", "a/model") == 0
    output = capsys.readouterr()
    assert "Expected time on cpu: about 1 min" in output.err
    options = shlex.split(output.out.splitlines()[0].partition("Use it with")[2])
    assert (
        run_stn(
            "evaluate",
            *options,
            "--data",
            "colors",
            "--sigma",
            0.25,
            "--n",
            100,
            "--precision",
            "float32",
            "--out",
            "votes.tsv",
        )
        == 0
    )
    assert (stn.certified_radii(stn.read_records("votes.tsv")[0]) >= 0.1).all()
    card = stn.load_model("a/model", factory=FACTORY).card
    assert run_stn(*shlex.split(card.commands[0])[1:], "--device", "cpu") == 0
    assert stn.load_model("model", factory=FACTORY).card == card


def save_timm_checkpoint():
    torch.save(timm.create_model("test_resnet", num_classes=5).state_dict(), "source.pt")
    return {"start_from": "timm:test_resnet", "weights": "source.pt", "shape": (3, 32, 32)}, 96


def save_exported_program():
    network, batch = stn.load_model(FACTORY, **SPEC).network, {0: torch.export.Dim("batch")}
    program = torch.export.export(network, (torch.rand(2, 3, 16, 16),), dynamic_shapes=[batch])
    torch.export.save(program, "source.pt2")
    return {"start_from": "source.pt2", **SPEC}, 8


def save_transformers_model():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[24], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained("source")
    return {"start_from": "source", **SPEC}, 24


@pytest.mark.parametrize(
    "save_source", [save_timm_checkpoint, save_exported_program, save_transformers_model]
)
def test_model_directory_works_after_its_local_source_is_deleted(save_source):
    options, feature_count = save_source()
    card = train_model("model", stn.Plan(data="colors", recipe="stn", epochs=1, **options))
    for path in Path().glob("source*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    model = stn.load_model(Path("model").rename("moved"))
    assert (model.card, card.finetuned.feature_count) == (card, feature_count)
    image = stn.read_image("colors/red/0.png", model)[None].requires_grad_()
    assert torch.autograd.grad(model(image)[0, 0], image)[0].abs().sum() > 0


def test_large_photos_start_from_the_photo_model_and_keep_its_size():
    for name in ("cat", "coffee"):
        Path("photos", name).mkdir(parents=True)
        for index in range(2):
            shutil.copy(GALLERY / "photos" / f"photo-{name}.jpg", f"photos/{name}/{index}.jpg")
    card = train_model("model", stn.Plan(data="photos", recipe="stn", epochs=1))
    assert (card.input_shape, card.classes) == ((3, 224, 224), ("cat", "coffee"))
    assert (card.finetuned.name, card.accuracy.clean) == ("imagenet-stn", 1)
    assert stn.load_model("model").matches_card()


def test_new_network_for_large_photos_warns_of_the_downscaling(caplog):
    write_color_images(Path("large"), 1, 100)
    plan = stn.Plan(data="large", recipe="plain", epochs=1, shape=(1, 24, 24))
    assert train_model("model", plan).input_shape == (1, 24, 24)
    assert "100 pixels are scaled down to 24 × 24" in caplog.text


@pytest.mark.parametrize(("changes", "last_step"), [({}, 3), ({"train_all": True}, 8)])
def test_interrupted_run_reuses_its_features_and_ends_on_the_same_weights(
    changes, last_step, monkeypatch
):
    def record_step(*_):
        steps.append(None)
        if len(steps) == last_step:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    plan, steps = replace(PLAN, epochs=2, **changes), []
    with pytest.raises(KeyboardInterrupt):
        stn.train(plan, "resumed", device="cpu", progress=record_step)
    with Path("resumed/features.cache").open("ab") as file:
        file.write(b"an incomplete row")
    card = stn.train(plan, "resumed", device="cpu", progress=record_step)
    assert len(steps) == (10 if changes else 6)
    assert card.sha256 == train_model("whole", plan).sha256
    names = {path.name for path in Path("resumed").iterdir()}
    assert names == {"backbone", "card.json", "model.safetensors"}


@pytest.mark.parametrize("plan", [PLAN, stn.Plan(data="colors", recipe="stn", width=0.25)])
def test_streamed_images_give_the_same_weights(plan, monkeypatch):
    expected = train_model("resident", plan, epochs=2)
    monkeypatch.setattr(data, "MAX_RESIDENT_BYTES", 0)
    card = train_model("streamed", plan, epochs=2)
    assert (card.sha256, card.accuracy) == (expected.sha256, expected.accuracy)


def test_streamed_images_are_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(data, "MAX_RESIDENT_BYTES", 0)
    write_color_images(Path("many"), 300, 8)
    train_model("warmup", epochs=1)
    tracemalloc.start()
    train_model("model", data="many", shape=(3, 96, 96), epochs=1, recipe="plain")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 900 * 3 * 96**2 / 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"soft": True}, "soft is for a ConvNet"),
        ({"recipe": "stability", "train_all": True}, "needs a frozen backbone"),
        ({"start_from": None}, "mean describes the start_from model"),
    ],
)
def test_option_that_cannot_apply_is_refused_and_leaves_no_directory(changes, message):
    with pytest.raises(stn.InputError, match=message):
        train_model("model", **changes)
    assert not Path("model").exists()
