"""Engines: their choice, and static int8 for pretrained networks and for users' modules."""

import json
import logging
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn

import stn_core as stn
from stn_core.sampling import engines
from stn_core.sampling.devices import has_fast_int8
from stn_core.sampling.engines import build_engine, choose_precision
from stn_core.sampling.int8 import cache
from tests.toys import GALLERY, GRAY_IMAGE, Function, Linear

CPU = torch.device("cpu")
SHAPE = (3, 16, 16)
needs_int8 = pytest.mark.skipif(not has_fast_int8(CPU), reason="int8 needs x86 with AVX2")
# Read by `GlobalOffset.forward`, where no hash of the module sees it.
GLOBAL_OFFSET = torch.zeros(2)


class GlobalOffset(Linear):
    def forward(self, x):
        return super().forward(x) + GLOBAL_OFFSET


class SmallTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 64, 4, 4)
        self.block = nn.TransformerEncoderLayer(64, 2, 128, 0, "gelu", batch_first=True)
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        # OpenVINO has no rule for mT, so this also covers export with decompositions.
        return self.head(self.block(self.embed(x - 0.5).flatten(2).mT)[:, 0])


def make_small_convnet():
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 49, 64), nn.ReLU(), nn.Linear(64, 10, bias=False)),
    )


def assert_votes_ignore_the_rest_of_the_batch(engine, batch):
    half = len(batch) // 2
    votes = engine.predict(batch)
    for others in (torch.zeros_like(batch[half:]), 100 * batch[half:]):
        assert torch.equal(engine.predict(torch.cat([others, batch[:half]]))[half:], votes[:half])
    assert torch.equal(engine.predict(batch[1:2]), votes[1:2])


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path / "int8")
    return tmp_path / "int8"


@pytest.mark.parametrize(
    "precision", [pytest.param("int8", marks=needs_int8), "float32", "bfloat16"]
)
@pytest.mark.parametrize("name", ["mnist-stn", "cifar10-stn", "mnist-margin", "cifar10-margin"])
@torch.inference_mode()
def test_a_vote_ignores_the_rest_of_its_batch_and_mostly_matches_float32(name, precision):
    model = stn.load_model(name)
    paths = sorted((GALLERY / model.card.data).iterdir())[:20]
    images = torch.stack([stn.read_image(path, model) for path in paths])
    # Emulated bfloat16 is slow, so it gets fewer draws.
    draw_count = 2 if precision == "bfloat16" else 5
    noise = torch.randn(draw_count, *images.shape, generator=torch.Generator().manual_seed(0))
    batch = (images + 0.5 * noise).flatten(0, 1)
    engine = build_engine(model, model.card.input_shape, precision, CPU, len(batch))
    assert (engine.predict(batch) == model(batch).argmax(1)).float().mean() >= 0.93
    assert_votes_ignore_the_rest_of_the_batch(engine, batch)


@needs_int8
@pytest.mark.parametrize("make_model", [make_small_convnet, SmallTransformer])
def test_users_int8_vote_ignores_its_batch_and_mostly_matches_float32(make_model, cache_directory):
    torch.manual_seed(0)
    model, batch = make_model().eval(), 0.5 + 0.4 * torch.randn(200, *SHAPE)
    log_level = logging.root.level
    engine = build_engine(model, SHAPE, "int8", CPU)
    assert logging.root.level == log_level
    expected = model(batch).argmax(1)
    assert len(expected.unique()) > 2
    assert (engine.predict(batch) == expected).float().mean() >= 0.9
    assert_votes_ignore_the_rest_of_the_batch(engine, batch)


@needs_int8
def test_photo_model_votes_in_int8_and_mostly_matches_float32():
    model = stn.load_model("imagenet-stn")
    image = stn.read_image(GALLERY / "photos" / "photo-coffee.jpg", model)
    options = {"sigma": 0.25, "n": 20, "seed": 0, "device": "cpu"}
    quantized = stn.certify(model, image, **options)
    baseline = stn.certify(model, image, precision="float32", **options)
    assert (quantized.precision, len(quantized.engine), baseline.engine) == ("int8", 16, None)
    assert np.minimum(quantized.counts, baseline.counts).sum() >= 15


@needs_int8
def test_int8_radius_of_a_linear_model_matches_its_margin(cache_directory, capsys):
    model = nn.Sequential(Function(lambda x: x.flatten(1) - 0.5), nn.Linear(1024, 64))
    direction = torch.randn(1024, generator=torch.Generator().manual_seed(0))
    model[1].weight.data.zero_()[1] = direction / direction.norm()
    model[1].bias.data.fill_(-1)[:2] = torch.tensor([0, 0.3])
    image = torch.full((1, 32, 32), 0.5)
    options = {"sigma": 0.25, "n": 20_000, "seed": 0, "precision": "int8", "device": "cpu"}
    certificate = stn.certify(model, image, **options)
    assert certificate.label == 1
    assert certificate.radius == pytest.approx(0.29, abs=0.02)
    assert capsys.readouterr().out == ""


@needs_int8
def test_disk_cache_is_reused_and_never_stale(cache_directory, capsys, monkeypatch):
    def predict_label(model):
        engine = build_engine(model, (1, 4, 4), "int8", CPU)
        was_compiled = "Compiling" in capsys.readouterr().err
        return int(engine.predict(GRAY_IMAGE[None])), was_compiled

    assert predict_label(GlobalOffset(0.3)) == (1, True)
    assert predict_label(GlobalOffset(0.3)) == (1, False)
    [path] = cache_directory.glob("*.safetensors")
    content = path.read_bytes()
    for corrupt in (content[:100], content[:-50] + bytes([content[-50] ^ 1]) + content[-49:]):
        path.write_bytes(corrupt)
        assert predict_label(GlobalOffset(0.3)) == (1, True)
    assert predict_label(GlobalOffset(-0.3)) == (0, True)
    monkeypatch.setitem(globals(), "GLOBAL_OFFSET", torch.tensor([100.0, 0]))
    assert predict_label(GlobalOffset(0.3)) == (0, True)


def test_disk_cache_is_bounded_and_optional(cache_directory, monkeypatch):
    def get_entry(key):
        entry = cache.CompiledEntry(torch.zeros(1000, dtype=torch.uint8), key, 0, torch.zeros(1))
        return cache.get_or_create_entry(key, lambda _: True, lambda: entry)

    monkeypatch.setattr(cache, "_MAX_CACHE_BYTES", 3000)
    for key in "abcde":
        get_entry(key)
    assert len(list(cache_directory.glob("*.safetensors"))) == 2
    (blocker := cache_directory / "file").touch()
    monkeypatch.setattr(cache, "get_cache_directory", lambda: blocker / "int8")
    assert get_entry("f").identifier == "f"


@needs_int8
def test_unexportable_model_is_an_error_only_if_int8_is_requested(cache_directory, monkeypatch):
    model = Function(lambda x: Linear()(x) if x.sum() > -1e9 else x)
    with pytest.raises(stn.InputError, match=r'torch\.export.*precision="float32"'):
        build_engine(model, (1, 4, 4), "int8", CPU)
    monkeypatch.setattr(
        engines, "choose_precision", lambda *_, allow_int8=True: "int8" if allow_int8 else "float32"
    )
    assert build_engine(model, (1, 4, 4), "auto", CPU).precision == "float32"


@needs_int8
def test_int8_that_distorts_the_scores_is_never_the_default(cache_directory, monkeypatch):
    # The second layer amplifies a signal that lies below one quantization step of the first.
    model = nn.Sequential(nn.Conv2d(1, 2, 4), nn.ReLU(), nn.Conv2d(2, 2, 1), nn.Flatten())
    model[0].weight.data[0], model[0].bias.data = 0, torch.tensor([1e4, 5])
    model[2].weight.data, model[2].bias.data[:] = torch.tensor([0.0, 1, 0, -1]).view(2, 2, 1, 1), 0
    with pytest.warns(UserWarning, match="changes the scores"):
        assert build_engine(model, (1, 4, 4), "int8", CPU).precision == "int8"
    monkeypatch.setattr(
        engines, "choose_precision", lambda *_, allow_int8=True: "int8" if allow_int8 else "float32"
    )
    assert build_engine(model, (1, 4, 4), "auto", CPU).precision == "float32"


@needs_int8
def test_conversion_that_mixes_rows_is_replaced_by_single_row_batches(cache_directory, monkeypatch):
    from stn_core.sampling.int8 import quantize

    def export_with_mixed_rows(model, batch, export_graph=quantize.export_graph):
        return export_graph(nn.Sequential(Function(lambda x: x.flip(0) + x - 0.5), model), batch)

    monkeypatch.setattr(quantize, "export_graph", export_with_mixed_rows)
    with pytest.warns(UserWarning, match="changes the scores"):
        engine = build_engine(Linear(0), (1, 4, 4), "int8", CPU)
    batch = torch.rand(100, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    assert_votes_ignore_the_rest_of_the_batch(engine, batch)


@needs_int8
def test_other_threads_can_run_modules_during_an_export(cache_directory):
    other_model, is_done, outputs = make_small_convnet().eval(), threading.Event(), []
    batch = torch.rand(1, *SHAPE)
    expected = other_model(batch)

    def run_other_model():
        while not is_done.wait(0.005):
            outputs.append(other_model(batch))

    thread = threading.Thread(target=run_other_model)
    thread.start()
    try:
        engine = build_engine(make_small_convnet(), SHAPE, "int8", CPU)
        assert thread.is_alive()
    finally:
        is_done.set()
        thread.join()
    assert engine.precision == "int8"
    assert all(torch.allclose(output, expected, atol=1e-5) for output in outputs)


@needs_int8
def test_int8_votes_match_without_vnni_and_no_telemetry_is_loaded(mnist, seven, tmp_path):
    # Equal positive weights on saturated inputs overflow 16-bit sums unless they have 7 bits.
    script = """
import json, sys, torch, stn_core as stn
model = stn.load_model("mnist-stn")
image = stn.read_image(sys.argv[1], model)
counts = stn.certify(model, image, sigma=1.2, seed=0, device="cpu").counts
module = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 8), torch.nn.Flatten())
module[0].weight.data.fill_(1 / 192)[0] = 0
module[0].bias.data = torch.tensor([0.9, 0])
label = stn.certify(module, torch.ones(3, 8, 8), sigma=0.01, precision="int8", device="cpu").label
loaded = [name for name, module in sys.modules.items() if module and "o_telemetry" in name]
from nncf.telemetry import telemetry
print(json.dumps([counts, label, loaded, type(telemetry).__name__]))
"""
    command = [sys.executable, "-c", script, GALLERY / "mnist" / "00-7.png"]
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "XDG_CACHE_HOME": str(tmp_path)}
    counts, label, loaded, telemetry = json.loads(subprocess.check_output(command, env=environment))
    certificate = stn.certify(mnist, seven, sigma=1.2, seed=0, device="cpu")
    assert certificate.precision == "int8"
    assert np.abs(np.subtract(counts, certificate.counts)).max() <= 3
    assert (label, loaded) == (1, [])
    assert telemetry != "NNCFTelemetry"


def test_auto_precision_follows_the_models_declaration(mnist, monkeypatch):
    cuda = torch.device("cuda")
    monkeypatch.setattr(engines, "has_fast_bfloat16", lambda _: True)
    assert choose_precision("auto", CPU, mnist, allow_int8=False) == "float32"
    assert choose_precision("auto", cuda, mnist) == "float16"
    assert choose_precision("auto", CPU, None) == "float32"
    assert choose_precision("auto", cuda, None) == "tf32"
    for precision, device in (("int8", cuda), ("tf32", CPU)):
        with pytest.raises(stn.InputError, match=f'precision="{precision}" needs'):
            choose_precision(precision, device, mnist)


@needs_int8
@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_worker_starts_after_int8_votes(mnist, seven):
    assert stn.certify(mnist, seven, sigma=0.25, device="cpu").precision == "int8"
    loader = torch.utils.data.DataLoader([7], num_workers=1, timeout=30)
    assert next(iter(loader)).tolist() == [7]
