"""The server's configuration, its custom models and their background loading."""

import json
import threading

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from stn_core import server_config
from stn_core.errors import InputError
from stn_core.paths import PRETRAINED
from stn_core.server_config import get_server_config, load_custom_models
from stn_core.server_config.loading import start_once
from tests.toys import run_stn

FACTORY = "tests.test_server_config:build_linear_model"


def build_linear_model():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 2))


@pytest.fixture(autouse=True)
def reset_config(monkeypatch):
    monkeypatch.setenv("STN_OFFER", "{}")
    get_server_config.cache_clear()
    load_custom_models.cache_clear()
    yield
    get_server_config.cache_clear()
    load_custom_models.cache_clear()


def test_released_keys_keep_their_meaning(monkeypatch):
    spec = {"shape": [1, 4, 4], "mean": [0], "std": [1]}
    config_keys = {"models": [FACTORY], "details": spec, "records": []}
    monkeypatch.setenv("STN_OFFER", json.dumps(config_keys | {"max_votes": 50, "max_steps": 3}))
    [model] = load_custom_models().values()
    assert model.card.input_shape == (1, 4, 4)
    config = get_server_config()
    assert (config.limit_votes(1000), config.limit_votes(7), config.limit_steps(20)) == (50, 7, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "must be a JSON object"),
        ('{"max_vote": 5}', "keys from models"),
        ('{"max_votes": 0}', "max_votes must be"),
        ('{"models": ["a", "b"], "details": {"shape": [1, 4, 4]}}', "each of 2 models, got 1"),
    ],
)
def test_invalid_configuration_is_refused(monkeypatch, text, message):
    monkeypatch.setenv("STN_OFFER", text)
    with pytest.raises(InputError, match=message):
        get_server_config()


def test_each_custom_model_has_its_own_weights_and_name(monkeypatch, tmp_path):
    options = []
    for label in (0, 1):
        weights = {"1.weight": torch.zeros(2, 16), "1.bias": torch.eye(2)[label].clone()}
        save_file(weights, path := tmp_path / f"{label}.safetensors")
        options += ["--model", FACTORY, "--weights", path, "--shape=1,4,4", "--mean=0", "--std=1"]
    monkeypatch.setattr("streamlit.web.cli.main", lambda *_: None)
    monkeypatch.setattr("stn_core.cli.app.start_warm_up", lambda: None)
    assert run_stn("app", *options, "--model", PRETRAINED / "mnist-stn", "--device", "cpu") == 0
    first, second, _ = load_custom_models().values()
    assert [int(model(torch.zeros(1, 1, 4, 4)).argmax()) for model in (first, second)] == [0, 1]
    assert list(load_custom_models())[2] == "mnist-stn-2"
    assert server_config.get_default_model_name() == first.card.name
    assert get_server_config().device == "cpu"


def test_unknown_device_is_refused_before_the_server_starts(capsys):
    assert run_stn("app", "--device", "abacus") == 2
    assert "abacus" in capsys.readouterr().err


def test_callers_share_one_load_and_a_failure_is_retried():
    release, calls = threading.Event(), []

    def load_resource():
        calls.append(None)
        release.wait()
        if len(calls) == 1:
            raise InputError("first attempt")
        return "resource"

    key = ("test", "retry")
    failing = start_once(key, load_resource)
    assert start_once(key, load_resource) is failing
    release.set()
    with pytest.raises(InputError, match="first attempt"):
        failing.result()
    assert [start_once(key, load_resource).result() for _ in range(2)] == ["resource"] * 2
    assert len(calls) == 2
