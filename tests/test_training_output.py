"""A training run overwrites nothing, and resumes only what it started."""

import argparse
import errno
import io
import os
import shlex
from pathlib import Path

import pytest
import torch
from PIL import Image

import stn_core as stn
from stn_core.training import loop, output
from tests.toys import run_stn

PLAN = stn.Plan(data="digits", recipe="gaussian", epochs=2, width=0.25)


@pytest.fixture(autouse=True)
def working_directory(digit_directory, monkeypatch):
    monkeypatch.chdir(digit_directory.parent)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)


def train_model(plan=PLAN, **options):
    return stn.train(plan, "model", device="cpu", **options)


def raise_interrupt(*_):
    raise KeyboardInterrupt


def create_unfinished_run(plan=PLAN):
    with pytest.raises(KeyboardInterrupt):
        train_model(plan, progress=raise_interrupt)


def read_files():
    return {path.name: path.read_bytes() for path in Path("model").iterdir()}


def assert_refused(message, plan=PLAN):
    files = read_files()
    with pytest.raises(stn.InputError, match=message):
        train_model(plan)
    assert read_files() == files


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_existing_weights_are_not_overwritten(is_interrupted):
    create_unfinished_run() if is_interrupted else Path("model").mkdir()
    Path("model/model.safetensors").write_bytes(b"another model")
    assert_refused(r"model\.safetensors is not from this run")


def test_weights_that_appear_during_a_run_are_not_overwritten():
    path = Path("model/model.safetensors")
    with pytest.raises(stn.InputError, match="is not from this run"):
        train_model(progress=lambda *_: path.write_bytes(b"another model"))
    assert path.read_bytes() == b"another model"


def test_run_interrupted_between_weights_and_card_resumes(monkeypatch):
    def save_weights_only(directory, weights, card):
        (directory / "model.safetensors").write_bytes(weights)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output, "save_model", save_weights_only)
        train_model()
    assert train_model() == stn.load_model("model").card


def test_second_run_on_one_directory_is_refused():
    card = train_model(progress=lambda *_: assert_refused("Another training run is writing"))
    assert stn.load_model("model").card == card
    assert read_files().keys() == {"card.json", "model.safetensors"}


def test_advice_loads_the_new_model_when_a_pretrained_one_has_its_name(capsys):
    assert (
        run_stn(
            *"train --data digits --recipe plain --epochs 1 --width 0.25".split(),
            "--out",
            "cifar10-stn",
        )
        == 0
    )
    advice = shlex.split(capsys.readouterr().out.splitlines()[0].partition("Use it with")[2])
    assert advice[0] == "--model"
    assert stn.load_model(advice[1]).card.data == "digits"


def test_resuming_checks_class_names():
    create_unfinished_run()
    Path("digits/9").rename("digits/nine")
    assert_refused("other class names")


def test_resuming_checks_pixels():
    create_unfinished_run()
    for path in Path("digits/7").iterdir():
        Image.open(path).rotate(90).save(path)
    assert_refused("other training images")


def test_resuming_checks_the_initial_model():
    stn.train(PLAN, "initial", device="cpu")
    plan = stn.Plan(data="digits", recipe="gaussian", epochs=2, start_from="initial")
    create_unfinished_run(plan)
    Path("initial").rename("previous")
    stn.train(stn.Plan(data="digits", recipe="plain", epochs=1, width=0.25), "initial")
    assert_refused("other start_from weights", plan)


def encode_checkpoint(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def modify_middle_byte(content):
    index = len(content) // 2
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: b"", "truncated"),
        (lambda content: content[:-100], "truncated"),
        (modify_middle_byte, "damaged"),
        (
            lambda _: encode_checkpoint(torch.nn.Linear(2, 2).state_dict()),
            "not written by `stn train`",
        ),
        (lambda _: encode_checkpoint(torch.zeros(2)), "not written by `stn train`"),
        (lambda _: encode_checkpoint(argparse.Namespace()), "not written by `stn train`"),
        (lambda _: encode_checkpoint({"format": 1, "plan": 3}), "not written by `stn train`"),
        (lambda _: encode_checkpoint({"format": 99}), "format 99, from a newer STN Explorer"),
    ],
)
def test_unusable_checkpoint_names_its_cause(corrupt, message):
    create_unfinished_run()
    path = Path("model/checkpoint.pt")
    path.write_bytes(corrupt(path.read_bytes()))
    assert_refused(message)


def test_full_disk_is_named_and_keeps_the_last_checkpoint(monkeypatch):
    def raise_no_space(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    create_unfinished_run()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", raise_no_space)
        assert_refused("No space left on device")
    assert train_model().sha256 == stn.train(PLAN, "whole", device="cpu").sha256
