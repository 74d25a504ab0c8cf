"""SmoothedClassifier on models whose answers are known."""

import pytest
import torch
from scipy import stats
from torch import nn

import stn_core as stn
from stn_core.models.module_hash import hash_module
from stn_core.sampling import sampler as sampler_module
from tests.toys import GRAY_IMAGE, Function, Linear


def make_images_at_margins(model, margins):
    """Move GRAY_IMAGE along the normal of `model` to each signed distance from its boundary."""
    normal = model.direction.view_as(GRAY_IMAGE)
    return torch.stack([GRAY_IMAGE + (margin - model.margin) * normal for margin in margins])


def test_forward_estimates_vote_probabilities():
    model, margins = Linear(0.3), [0.3, 0.0, -0.1]
    fractions = stn.SmoothedClassifier(model, sigma=0.25)(
        make_images_at_margins(model, margins), n=20_000, seed=0
    )
    assert fractions.shape == (3, 2)
    assert fractions.sum(1).tolist() == pytest.approx([1, 1, 1])
    assert fractions[:, 1].tolist() == pytest.approx(stats.norm.cdf(margins, 0, 0.25), abs=0.015)


def test_predict_abstains_on_the_boundary():
    model = Linear(0.3)
    images = make_images_at_margins(model, [0.3, 0.0, -0.2])
    assert stn.SmoothedClassifier(model, 0.25).predict(images, seed=0) == [1, None, 0]


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_each_certificate_has_a_fresh_seed_that_reproduces_it(noise):
    smoothed = stn.SmoothedClassifier(Linear(0.1), 0.25, noise=noise)
    certificates = smoothed.certify([GRAY_IMAGE] * 2, n=300) + smoothed.certify([GRAY_IMAGE], n=300)
    assert len({certificate.seed for certificate in certificates}) == 3
    for certificate in certificates:
        options = {"sigma": 0.25, "n": 300, "noise": noise, "seed": certificate.seed}
        assert certificate == stn.certify(Linear(0.1), GRAY_IMAGE, **options)


def test_predictions_come_from_the_engine_that_certifies(mnist, seven):
    smoothed = stn.SmoothedClassifier(mnist, sigma=1.5)
    [certificate] = smoothed.certify(seven[None], n=400, confidence=0.999, seed=1)
    assert certificate == stn.certify(mnist, seven, sigma=1.5, n=400, confidence=0.999, seed=1)
    assert (400 * smoothed(seven[None], n=400, seed=1)).round().tolist() == [certificate.counts]
    assert smoothed.predict(seven[None], n=400, seed=1) == [certificate.label]


def test_engine_is_rebuilt_only_when_the_model_changes(monkeypatch):
    builds, build_engine = [], sampler_module.build_engine
    monkeypatch.setattr(
        sampler_module, "build_engine", lambda *args: builds.append(args) or build_engine(*args)
    )
    model = nn.Sequential(nn.Conv2d(1, 2, 4), nn.BatchNorm2d(2), nn.Flatten())
    smoothed, images = stn.SmoothedClassifier(model, 0.1), GRAY_IMAGE[None]
    model[1].bias.data[0] = 100
    assert smoothed.predict(images, n=50) == smoothed.predict(images, n=50) == [0]
    assert len(builds) == 1
    model[1].bias.data[1] = 200
    assert smoothed.predict(images, n=50) == [1]
    assert len(builds) == 2


@pytest.mark.parametrize(
    "modify",
    [
        lambda model: model[0].weight.data.mul_(2),
        lambda model: model[1].running_mean.add_(1),
        lambda model: setattr(model[0], "padding", (1, 1)),
        lambda model: setattr(model[2], "function", lambda x: x.flatten(1) * -1),
        lambda model: model.append(nn.ReLU()),
        lambda model: model.register_forward_hook(lambda module, inputs, output: -output),
        lambda model: model.register_buffer("scale", torch.ones(1), persistent=False),
    ],
)
def test_module_hash_changes_with_the_function_but_not_the_mode(modify):
    model = nn.Sequential(nn.Conv2d(1, 2, 4), nn.BatchNorm2d(2), Function(lambda x: x.flatten(1)))
    original_hash = hash_module(model)
    assert hash_module(model.eval()) == original_hash
    modify(model)
    assert hash_module(model) != original_hash


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("cat.png", "batch or a list"),
        (["cat.png"], "read_image"),
        ([], "one or more"),
        ([GRAY_IMAGE, torch.zeros(1, 5, 5)], "one shape"),
        (torch.stack([GRAY_IMAGE, 510 * GRAY_IMAGE]), r"\[0, 1\]"),
    ],
)
def test_invalid_images_are_rejected(images, message):
    with pytest.raises(stn.InputError, match=message):
        stn.SmoothedClassifier(Linear(), 0.25).predict(images)


def test_invalid_arguments_are_rejected(mnist, seven):
    with pytest.raises(stn.InputError, match="load_model"):
        stn.SmoothedClassifier("mnist-stn", 0.25)
    with pytest.raises(stn.InputError, match="64/255"):
        stn.SmoothedClassifier(mnist, 64)
    with pytest.raises(stn.InputError, match=r"image\[None\]"):
        stn.SmoothedClassifier(mnist, 0.25).certify(seven)
