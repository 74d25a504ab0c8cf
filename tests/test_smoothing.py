"""Algorithm 1 on models whose answers are known."""

import base64
import copy
import json
import threading

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import stn_core as stn
from stn_core.reporting.example_perturbations import (
    make_dense_perturbation,
    make_patch_perturbation,
)
from stn_core.sampling.sampler import get_sampler
from stn_core.vote_cache import VoteCache
from tests.toys import GALLERY, GRAY_IMAGE, Function, Linear, run_stn


def test_the_radius_approaches_the_margin_from_below():
    small, medium, large = (
        stn.certify(Linear(0.3), GRAY_IMAGE, sigma=0.25, n=n, seed=0) for n in (100, 3000, 200_000)
    )
    assert [small.label, medium.label, large.label] == [1, 1, 1]
    assert small.radius < medium.radius < large.radius < 0.3
    assert large.radii["cohen"] > 0.295
    assert large.radii["pixeldp"] < large.radii["renyi"] < large.radii["cohen"]


def test_the_laplace_radius_is_below_the_l1_margin():
    model, scale = Linear(0.3, torch.eye(16)[0]), 0.25 / 2**0.5
    certificate = stn.certify(model, GRAY_IMAGE, sigma=0.25, n=100_000, noise="laplace", seed=0)
    assert certificate.counts[1] / certificate.n == pytest.approx(
        stats.laplace.cdf(0.3, scale=scale), abs=0.003
    )
    assert (certificate.norm, certificate.alpha, set(certificate.radii)) == (
        "l1",
        None,
        {"renyi", "pixeldp"},
    )
    assert 0.29 < certificate.radius < 0.3


def test_cohens_radius_agrees_with_art():
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    model = Linear(0.3)
    peer = PyTorchRandomizedSmoothing(
        model, nn.CrossEntropyLoss(), (1, 4, 4), 2, scale=0.25, alpha=0.001, device_type="cpu"
    )
    np.random.seed(0)
    [label], [radius] = peer.certify(GRAY_IMAGE[None].numpy(), n=50_000, batch_size=5000)
    certificate = stn.certify(model, GRAY_IMAGE, sigma=0.25, n=50_000, confidence=0.997, seed=0)
    assert certificate.label == label
    assert certificate.radii["cohen"] == pytest.approx(radius, abs=0.008)  # 3 standard errors


def test_a_stream_ends_on_the_same_votes_with_wider_bounds():
    *earlier, last = stn.certify_stream(Linear(), GRAY_IMAGE, sigma=0.25, n=1234, seed=0)
    fixed = stn.certify(Linear(), GRAY_IMAGE, sigma=0.25, n=1234, seed=0)
    assert last.counts == fixed.counts
    assert last.anytime
    assert 0 < last.radius < fixed.radius
    prefix = stn.certify(Linear(), GRAY_IMAGE, sigma=0.25, n=earlier[2].n, seed=0)
    assert earlier[2].counts == prefix.counts


@pytest.mark.parametrize(("radius", "expected"), [(0.15, True), (0.5, False)])
def test_certify_radius_stops_early(radius, expected):
    decision, certificate = stn.certify_radius(
        Linear(0.3), GRAY_IMAGE, radius, sigma=0.25, confidence=0.999, seed=0
    )
    assert decision is expected
    assert certificate.n <= 1000


def test_a_radius_on_the_margin_stays_undecided():
    decision, certificate = stn.certify_radius(
        Linear(0.3), GRAY_IMAGE, 0.3, sigma=0.25, n=2000, seed=0
    )
    assert (decision, certificate.n) == (None, 2000)


def test_noise_is_not_clipped():
    sign = Function(lambda x: torch.stack([x[:, 0, 0, 0] >= 0, x[:, 0, 0, 0] < 0], 1).float())
    certificate = stn.certify(sign, torch.zeros(1, 4, 4), sigma=0.5, n=10_000, seed=0)
    assert certificate.counts[1] == pytest.approx(5000, abs=200)


def test_a_module_in_training_mode_votes_as_in_evaluation_and_is_not_modified():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(16, 3)
    )
    model[4].eval()
    model.lock = threading.Lock()  # cannot be copied
    before, rng = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    certificate = stn.certify(model, GRAY_IMAGE, sigma=0.5, seed=0, device="cpu")
    assert [m.training for m in model] == [True, True, True, True, False]
    assert all(p.requires_grad for p in model.parameters())
    assert all(torch.equal(v, before[k]) for k, v in model.state_dict().items())
    assert torch.equal(rng, torch.get_rng_state())
    assert certificate.precision == "float32"
    assert (
        certificate.counts
        == stn.certify(model.eval(), GRAY_IMAGE, sigma=0.5, seed=0, device="cpu").counts
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.flatten(1) * torch.nan, "NaN"),
        (lambda x: (x.flatten(1) + 0.3).log(), "NaN"),  # only under noise
        (lambda x: x.flatten(1) - x.flatten(1).mean(0), "rest of its batch"),
        (lambda x: x.flatten(1)[:, :0], "two classes"),
        (lambda x: x.sum(1), r"\(batch, classes\)"),
        (lambda x: {"scores": x}, "got dict"),
        (lambda x: x @ torch.ones(9, 2), "shape 1 × 4 × 4"),
    ],
)
def test_a_model_that_cannot_vote_is_an_error(function, message):
    with pytest.raises(stn.InputError, match=message):
        stn.certify(Function(function), GRAY_IMAGE, sigma=0.5, seed=0)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (GRAY_IMAGE * 510, {}, r"\[0, 1\].*255"),
        (GRAY_IMAGE * torch.nan, {}, r"\[0, 1\]"),
        (torch.zeros(2, 1, 4, 4), {}, "one image"),
        ("cat.png", {}, "read_image"),
        (GRAY_IMAGE, {"sigma": 64}, "64/255"),
        (GRAY_IMAGE, {"n": 0}, "n must be"),
        (GRAY_IMAGE, {"n": 10**12}, "n must be"),
        (GRAY_IMAGE, {"seed": -1}, "seed"),
        (GRAY_IMAGE, {"device": "cuda:99"}, "no cuda:99"),
        (GRAY_IMAGE, {"precision": "int4"}, "precision"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(x, options, message):
    for function in (stn.certify, stn.certify_stream):
        with pytest.raises(stn.InputError, match=message):
            function(Linear(), x, **{"sigma": 0.25} | options)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("perturb", [make_dense_perturbation, make_patch_perturbation])
def test_example_perturbations_have_the_stated_norm(perturb, order):
    image = np.random.default_rng(0).random((3, 8, 8)).round(1)
    perturbed, _ = perturb(image, 1.7, order)
    assert np.linalg.norm((perturbed - image).ravel(), order) == pytest.approx(1.7)
    assert 0 <= perturbed.min() <= perturbed.max() <= 1


@pytest.mark.parametrize(
    "certify",
    [
        lambda **options: stn.certify(Linear(0.1), GRAY_IMAGE, **options),
        lambda **options: [*stn.certify_stream(Linear(0.1), GRAY_IMAGE, **options)][-1],
        lambda **options: stn.certify_radius(Linear(0.1), GRAY_IMAGE, 0.1, **options)[1],
    ],
)
def test_default_seed_is_fresh_and_recorded(certify):
    torch.manual_seed(0)
    first = certify(sigma=0.25, n=300)
    torch.manual_seed(0)
    assert certify(sigma=0.25, n=300).seed != first.seed
    assert certify(sigma=0.25, n=300, seed=first.seed) == first


def test_model_fitted_to_the_noise_of_seed_0_gets_no_false_certificate_by_default():
    sampler = get_sampler(Linear(), (1, 4, 4))
    known_inputs = VoteCache(sampler, GRAY_IMAGE, 0.25, "gaussian", 0).sample_noisy_copies(100)

    def recognize_known_inputs(x):
        distances = torch.cdist(x.flatten(1), known_inputs.flatten(1).to(x.device))
        return nn.functional.one_hot((distances.amin(1) < 0.05).long(), 2).float()

    model = Function(recognize_known_inputs)
    assert stn.certify(model, GRAY_IMAGE, sigma=0.25, n=100, seed=0).label == 1
    assert stn.certify(model, GRAY_IMAGE, sigma=0.25, n=100).label == 0


def test_vote_cache_defaults_to_a_fresh_seed_and_the_anytime_rule():
    sampler = get_sampler(Linear(), (1, 4, 4))
    votes = VoteCache(sampler, GRAY_IMAGE, 0.25, "gaussian")
    assert votes.seed != VoteCache(sampler, GRAY_IMAGE, 0.25, "gaussian").seed
    list(votes.sample_votes(300))
    *_, expected = stn.certify_stream(Linear(), GRAY_IMAGE, sigma=0.25, n=300, seed=votes.seed)
    assert votes.certify_prefix(300, 0.95) == expected


def test_command_chooses_a_model_for_each_image_and_records_a_fresh_seed(capsys, tmp_path):
    digit = GALLERY / "mnist" / "00-7.png"
    np.save(array := tmp_path / "adv.npy", stn.read_image(digit, shape=(1, 28, 28)).numpy())
    paths = [
        digit,
        array,
        GALLERY / "photos" / "photo-cat.jpg",
        GALLERY / "cifar10" / "01-ship.png",
    ]
    assert run_stn("certify", *paths, "--sigma", 0.12, "--n", 30, "--json") == 0
    reports = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [report["image"] for report in reports] == list(map(str, paths))
    assert [report["model"] for report in reports] == [
        *("mnist-stn", "mnist-stn", "imagenet-stn", "cifar10-stn")
    ]
    assert [report["class"] for report in reports[:2]] == ["7", "7"]
    assert reports[2]["base_class"] in ("tabby", "tiger cat", "Egyptian cat")
    assert run_stn("certify", digit, "--json") == 0
    assert json.loads(capsys.readouterr().out)["seed"] != reports[0]["seed"]


def test_json_holds_the_exact_input_when_8_bits_cannot(capsys, tmp_path, mnist, seven):
    np.save(path := tmp_path / "adv.npy", (0.999 * seven).numpy())
    digit = GALLERY / "mnist" / "00-7.png"
    assert run_stn("certify", path, digit, "--model", "mnist-stn", "--n", 50, "--json") == 0
    perturbed, original = map(json.loads, capsys.readouterr().out.splitlines())
    restored = stn.read_image(base64.b64decode(perturbed["input_npy"]), mnist)
    assert torch.equal(restored, 0.999 * seven)
    assert "input_npy" not in original


def test_command_rejects_custom_model_options_without_a_model(capsys):
    assert run_stn("certify", GALLERY / "mnist" / "00-7.png", "--mean", 0.5) == 2
    assert "--mean describes a custom model" in capsys.readouterr().err
