"""Models from factory functions, and the command-line options that describe them."""

import json
from hashlib import sha256

import pytest
import safetensors.torch
import torch
import typer
from torch import nn

import stn_core as stn
from stn_core.cli.custom_model import (
    CustomModels,
    OrderedOptionsCommand,
    add_custom_model_options,
    parse_model_spec,
)
from stn_core.data.text import decode_text
from tests.toys import GALLERY, GRAY_IMAGE, Linear, run_stn

CAT = GALLERY / "photos" / "photo-cat.jpg"
FACTORY, RAW = (
    "tests.test_own_models:build_tiny_model",
    {"shape": (1, 4, 4), "mean": [0], "std": [1]},
)


def build_tiny_model():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 2), nn.Softmax(1))


@pytest.fixture
def state():
    """Weights with margin 0.3 at GRAY_IMAGE, for inputs normalized by mean 0.5 and std 0.25."""
    direction = Linear().direction
    return {"1.weight": torch.stack([-direction, direction]), "1.bias": torch.tensor([-1.2, 1.2])}


@pytest.mark.parametrize("file_format", ["safetensors", "state dict", "training script"])
def test_factory_is_certified_and_attacked_in_pixel_units(file_format, state, tmp_path):
    path = tmp_path / ("w.safetensors" if file_format == "safetensors" else "w.pt")
    if file_format == "training script":
        state = {"epoch": 9, "state_dict": {f"module.{k}": v for k, v in state.items()}}
    (safetensors.torch.save_file if file_format == "safetensors" else torch.save)(state, path)
    model = stn.load_model(FACTORY, weights=path, shape=(1, 4, 4), mean=[0.5], std=[0.25])
    assert 0.28 < stn.certify(model, GRAY_IMAGE, sigma=0.25, n=20_000, seed=0).radius < 0.3
    assert stn.attack(model, GRAY_IMAGE, 1, sigma=0).distance == pytest.approx(0.3, rel=0.02)


@pytest.mark.parametrize(
    ("saved", "spec", "message"),
    [
        ("state", {}, "give --shape, --mean, --std"),
        ("state", RAW | {"shape": (3, 4, 4)}, "failed on inputs of shape 3 × 4 × 4"),
        ("state", RAW | {"mean": [125.3]}, r"pixels in \[0, 1\]"),
        ("state", RAW | {"classes": ["a"]}, "scores 2 classes, but 1"),
        ({"1.bias": torch.zeros(2)}, RAW, "(?s)does not fit.*1.weight"),
        (build_tiny_model(), RAW, "never loaded"),
    ],
)
def test_invalid_spec_raises_input_error(saved, spec, message, state, tmp_path):
    torch.save(state if saved == "state" else saved, tmp_path / "w.pt")
    with pytest.raises(stn.InputError, match=message):
        stn.load_model(FACTORY, weights=tmp_path / "w.pt", **spec)


def test_commands_accept_factory(state, digit_directory, tmp_path, capsys):
    torch.save(state, tmp_path / "w.pt")
    (tmp_path / "names.txt").write_text("0\r\n1\r\n\r\n", encoding="utf-8-sig")
    options = [
        "--model",
        FACTORY,
        "--weights",
        tmp_path / "w.pt",
        "--classes",
        tmp_path / "names.txt",
    ]
    options += "--shape 1x4x4 --mean 0.5 --std 0.25 --sigma 0.05 --seed 0".split()
    for command in ("certify", "attack"):
        assert run_stn(command, CAT, *options, "--json") == 0
    certified, attacked = map(json.loads, capsys.readouterr().out.splitlines())
    assert 0 < certified["radius"] < attacked["distance"]
    for digit in "2345679":
        (digit_directory / digit).rename(tmp_path / digit)
    assert (
        run_stn("evaluate", "--data", digit_directory, *options, "--out", tmp_path / "a.tsv") == 0
    )
    assert stn.read_records(tmp_path / "a.tsv")[0].label.tolist() == [0, 0, 0, 1, 1, 1]


def test_fine_tuning_accepts_directory_with_other_classes(digit_directory, tmp_path):
    plan = stn.Plan(data=str(digit_directory), recipe="stn", epochs=15, start_from="mnist-stn")
    card = stn.train(plan, tmp_path / "m")
    assert (card.classes, card.input_shape) == (tuple("012345679"), (1, 28, 28))
    model = stn.load_model(tmp_path / "m")
    x = stn.read_image(GALLERY / "mnist" / "07-9.png", model)
    assert card.classes[stn.certify(model, x, sigma=0.1, n=100, seed=0).label] == "9"


def test_sha256_covers_the_same_tensors_as_in_earlier_releases(state, tmp_path):
    torch.save(state, tmp_path / "w.pt")
    tensors = {"mean": torch.zeros(1), "std": torch.ones(1)}
    tensors |= {f"network.{key}": value for key, value in state.items()}
    content = b"".join(key.encode() + value.numpy().tobytes() for key, value in tensors.items())
    card = stn.load_model(FACTORY, weights=tmp_path / "w.pt", **RAW).card
    assert card.sha256 == sha256(content).hexdigest()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "names", [["0°", "90°", "1€"], ["90°", "1€"], ["café"], ["Ruë Sîlü"] * 500]
)
def test_class_names_are_read_as_typed(names, encoding, tmp_path):
    (tmp_path / "names.txt").write_bytes("\r\n".join(names).encode(encoding))
    assert parse_model_spec(classes=tmp_path / "names.txt") == {"classes": names}


def test_empty_or_binary_names_file_is_rejected(tmp_path):
    (tmp_path / "names.txt").write_text("\n \n", encoding="utf-8-sig")
    with pytest.raises(stn.InputError, match="is empty"):
        parse_model_spec(classes=tmp_path / "names.txt")
    with pytest.raises(stn.InputError, match="UTF-8"):
        decode_text(b"\x81\xff")


def parse_custom_models(arguments):
    cli, parsed = typer.Typer(), []

    @cli.command(cls=OrderedOptionsCommand)
    @add_custom_model_options
    def serve_models(port: int = 0, *, custom_models: CustomModels):
        parsed.extend(custom_models)

    cli(arguments.split(), standalone_mode=False)
    return parsed


def test_each_option_applies_to_the_preceding_model():
    arguments = "--model a --model=b --weights b.pt --port 1 --model c --mean 0 --weights=c.pt"
    expected = [("a", {}), ("b", {"weights": "b.pt"}), ("c", {"weights": "c.pt", "mean": [0]})]
    assert parse_custom_models(arguments) == expected
    assert parse_custom_models("--weights a.pt --model a") == [("a", {"weights": "a.pt"})]


@pytest.mark.parametrize(
    "arguments", ["--std 1", "--std 1 --model a --model b", "--model a --std 1 --std 2"]
)
def test_option_without_its_own_model_is_rejected(arguments):
    with pytest.raises(stn.InputError, match="--std"):
        parse_custom_models(arguments)
