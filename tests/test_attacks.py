"""Attacks on models whose margin is known, and against certificates."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import stn_core as stn
from stn_core.attacks.attacker import OPTIMIZERS
from stn_core.attacks.decision_slice import compute_decision_slice
from stn_core.attacks.objective import Objective
from stn_core.attacks.plan import METHODS
from stn_core.sampling.sampler import get_sampler
from tests.toys import GALLERY, GRAY_IMAGE, Function, Linear, run_stn

SEVEN_PATH = GALLERY / "mnist" / "00-7.png"


class RoundingModel(Linear):
    def forward(self, x):
        return super().forward((255 * x).round() / 255)


class SingleOutputModel(Linear):
    def forward(self, x):
        return super().forward(x)[:, 1:]


def assert_attack_brackets_margin(model, method="pgd"):
    options = {"sigma": 0, "method": method, "seed": 0}
    outside, inside = (stn.attack(model, GRAY_IMAGE, 1, epsilon=e, **options) for e in (0.35, 0.25))
    assert (outside.success, outside.label, inside.success, inside.label) == (True, 0, False, 1)


@pytest.mark.parametrize("sigma", [0, 0.25])
@pytest.mark.parametrize("method", METHODS)
def test_attack_succeeds_beyond_the_margin_and_fails_within_it(method, sigma):
    options = {"sigma": sigma, "method": method, "seed": 0}
    options["surrogate"] = Linear(0.1) if method == "transfer" else None
    far, near = (stn.attack(Linear(0.3), GRAY_IMAGE, 1, epsilon=e, **options) for e in (0.35, 0.25))
    assert (far.success, far.label, near.success, near.label) == (True, 0, False, 1)
    assert far.distance == pytest.approx(float((far.image - GRAY_IMAGE).norm()))
    assert 0.3 < far.distance <= 0.35


@pytest.mark.parametrize("sigma", [0, 0.2])
@pytest.mark.parametrize(("method", "norm"), [("pgd", "l2"), ("pgd", "linf"), ("cw", "l2")])
def test_search_finds_the_margin_within_5_percent(method, norm, sigma):
    model = Linear(0.3)
    margin = 0.3 if norm == "l2" else 0.3 / float(model.direction.abs().sum())
    result = stn.attack(model, GRAY_IMAGE, 1, sigma=sigma, method=method, norm=norm, seed=0)
    assert result.success
    assert margin * (1 - 1e-5) <= result.distance <= 1.05 * margin


@pytest.mark.parametrize("method", ["pgd", "cw"])
def test_search_finds_the_nearest_class_when_it_is_not_the_runner_up(method):
    # Class 1 has logit −1 and distance 0.4. Class 2 has logit −2 and distance 0.2.
    def compute_logits(x):
        offset = (x - 0.5).flatten(1)
        return torch.stack([0 * offset[:, 0], 2.5 * offset[:, 0] - 1, 10 * offset[:, 1] - 2], 1)

    result = stn.attack(Function(compute_logits), GRAY_IMAGE, 0, sigma=0, method=method, seed=0)
    assert (result.label, result.distance) == (2, pytest.approx(0.2, rel=0.05))


@pytest.mark.parametrize("method", ["pgd", "cw"])
def test_threshold_does_not_mask_the_gradient(method):
    def compute_logits(x):
        excess = (x - 0.6).relu().flatten(1).sum(1)
        return torch.stack([0.5 - excess, 0 * excess], 1)

    model = Function(compute_logits)
    assert stn.attack(model, GRAY_IMAGE, 0, sigma=0, epsilon=1, method=method, seed=0).success


def test_attack_that_ends_on_the_boundary_is_an_abstention():
    result = stn.attack(Linear(0.3), GRAY_IMAGE, 1, sigma=0.25, epsilon=0.3, n=2000, seed=0)
    assert (result.label, result.success) == (None, False)


@pytest.mark.parametrize("method", ["pgd", "cw"])
def test_targeted_attack_reaches_its_class(method, mnist, seven):
    result = stn.attack(mnist, seven, 7, target=4, sigma=0, epsilon=5, method=method, seed=0)
    assert (result.label, result.success) == (4, True)


@pytest.mark.parametrize(("norm", "order", "epsilon"), [("l2", 2, 2.0), ("linf", np.inf, 0.2)])
def test_results_stay_in_the_ball_and_respect_certificates(norm, order, epsilon, mnist):
    images = [stn.read_image(file, mnist) for file in sorted((GALLERY / "mnist").iterdir())[:10]]
    certificates = [stn.certify(mnist, x, sigma=0.5, confidence=0.999, seed=0) for x in images]
    labels = [certificate.label for certificate in certificates]
    options = {"sigma": 0.5, "norm": norm, "epsilon": epsilon, "steps": 8, "n": 1000, "seed": 0}
    results = stn.attack_batch(mnist, images, labels, **options)
    for x, certificate, result in zip(images, certificates, results, strict=True):
        assert 0.9 * epsilon < torch.linalg.vector_norm(result.image - x, order) <= epsilon
        assert 0 <= result.image.min() <= result.image.max() <= 1
        assert not (result.success and (result.image - x).norm() < certificate.radius)
    assert any(result.success for result in results)


@pytest.mark.parametrize("sigma", [0, 0.5])
def test_default_seed_is_fresh_and_reproduces_the_attack(sigma, mnist, seven):
    options = {"sigma": sigma, "epsilon": 1, "steps": 2, "device": "cpu"}
    first, second = (stn.attack(mnist, seven, 7, **options) for _ in range(2))
    assert first.seed != second.seed
    assert not torch.equal(first.image, second.image)
    assert torch.equal(stn.attack(mnist, seven, 7, seed=first.seed, **options).image, first.image)


@pytest.mark.parametrize("sigma", [0, 0.25])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_steps_do_not_read_values_on_the_host(optimizer, sigma):
    # A meta tensor has no values, so reading one raises, as does mixing it with a CPU tensor.
    images, classes = torch.empty(3, 1, 4, 4, device="meta"), torch.ones(3, device="meta").long()
    objective = Objective(Linear().to("meta"), classes, False, sigma, 4, torch.Generator())
    for value_and_grad in (objective.compute_gradient, objective.estimate_gradient):
        steps = OPTIMIZERS[optimizer](value_and_grad, images, classes.float(), "l2", 1, exact=True)
        assert [iterate.shape for iterate in steps] == [images.shape]


def test_decision_slice_locates_a_linear_boundary():
    model = Linear(0.32)  # between two columns of the grid, so that rounding cannot decide
    attacked, sampler = GRAY_IMAGE - model.direction.view(1, 4, 4), get_sampler(model, (1, 4, 4))
    decision_slice = compute_decision_slice(sampler, GRAY_IMAGE, attacked, 0.02, 0.5)
    assert (decision_slice.base == (decision_slice.along < 0.32)).all()
    assert (decision_slice.smoothed == decision_slice.base).mean() > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm": "linf", "epsilon": 8}, "8/255"),
        ({"norm": "linf", "method": "cw"}, "norm must be l2"),
        ({"method": "transfer"}, "expects a surrogate"),
        ({"method": "transfer", "surrogate": nn.Flatten()}, "2 classes, got 16"),
        ({"surrogate": Linear()}, "expects no surrogate"),
        ({"target": 2}, "target must be"),
        ({"epsilon": -1}, "epsilon must be"),
        ({"sigma": 64}, "64/255"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(stn.InputError, match=message):
        stn.attack(Linear(), GRAY_IMAGE, 1, **{"sigma": 0.25} | options)


def test_model_without_gradients_is_rejected_with_advice():
    model = Function(lambda x: x.flatten(1)[:, :2].detach())
    with pytest.raises(stn.InputError, match="spsa"):
        stn.attack(model, GRAY_IMAGE, 1, sigma=0, epsilon=1)


@pytest.mark.parametrize("sigma", [0, 0.1])
@pytest.mark.parametrize("epsilon", [1, None])
def test_zero_gradients_are_an_error_that_names_spsa(sigma, epsilon):
    options = {"sigma": sigma, "epsilon": epsilon, "steps": 5, "n": 1000, "seed": 0}
    with pytest.raises(stn.InputError, match=r"gradients are zero.*spsa"):
        stn.attack(RoundingModel(), GRAY_IMAGE, 1, **options)
    assert stn.attack(RoundingModel(), GRAY_IMAGE, 1, method="spsa", **options).success


def test_zero_gradients_on_part_of_a_batch_are_flagged():
    model = nn.Sequential(Linear(0.1), nn.Hardtanh(-0.8, 0.8))
    images = [GRAY_IMAGE, GRAY_IMAGE + 0.6 * Linear().direction.view(4, 4)]
    results = stn.attack_batch(model, images, [1, 1], sigma=0.05, epsilon=0.2, seed=0)
    assert [(each.success, each.zero_gradients) for each in results] == [
        (True, False),
        (False, True),
    ]


def test_models_that_return_one_logit_or_probabilities_are_attacked():
    assert_attack_brackets_margin(SingleOutputModel())
    assert_attack_brackets_margin(nn.Sequential(Linear(), nn.Softmax(1)))


def test_transformers_classifier_is_attacked_like_its_logits():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "num_labels": 3}
    config = transformers.ViTConfig(image_size=4, patch_size=2, num_channels=1, **sizes)
    model = transformers.ViTForImageClassification(config).eval()
    label = int(model(GRAY_IMAGE[None]).logits.argmax())
    options = {"sigma": 0, "epsilon": 0.5, "steps": 3, "seed": 0, "device": "cpu"}
    result = stn.attack(model, GRAY_IMAGE, label, **options)
    expected = stn.attack(Function(lambda x: model(x).logits), GRAY_IMAGE, label, **options)
    assert result.distance > 0.4
    assert torch.allclose(result.image, expected.image, atol=1e-3)


@pytest.fixture
def exported_program():
    batch = torch.export.Dim("batch")
    return torch.export.export(
        Linear().eval(), (torch.rand(2, 1, 4, 4),), dynamic_shapes=[{0: batch}]
    )


def test_exported_program_is_attacked_with_gradients(exported_program, tmp_path):
    torch.export.save(exported_program, tmp_path / "model.pt2")
    assert_attack_brackets_margin(stn.load_model(tmp_path / "model.pt2", mean=[0], std=[1]))


def test_onnx_model_is_attacked_by_spsa(exported_program, tmp_path):
    pytest.importorskip("onnxruntime")
    torch.onnx.export(exported_program, f=tmp_path / "model.onnx", verbose=False)
    model = stn.load_model(tmp_path / "model.onnx", mean=[0], std=[1])
    with pytest.raises(stn.InputError, match="spsa"):
        stn.attack(model, GRAY_IMAGE, 1, sigma=0, epsilon=1)
    assert_attack_brackets_margin(model, "spsa")


def test_command_saves_losslessly_and_never_overwrites(mnist, seven, tmp_path, capsys):
    path = tmp_path / "attacked.npy"
    arguments = ["attack", SEVEN_PATH, "--model", "mnist-stn", "--sigma", 0, "--device", "cpu"]
    arguments += ["--epsilon", 4, "--json", "--out", path]
    assert run_stn(*arguments) == 0
    output = json.loads(capsys.readouterr().out)
    expected = stn.attack(mnist, seven, 7, sigma=0, epsilon=4, seed=output["seed"], device="cpu")
    assert (output["success"], output["distance"]) == (True, expected.distance)
    assert run_stn(*arguments) == 2
    assert np.array_equal(np.load(path), expected.image)
    assert torch.equal(stn.read_image(path, mnist), expected.image)
    assert run_stn("certify", path, "--model", "mnist-stn", "--n", 50) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "7"], "--target must differ"),
        (["--target", "seven"], "seven"),
        (["--method", "fgsm"], "spsa"),
        (["--out", "missing/attacked.npy"], "existing directory"),
    ],
)
def test_command_rejects_invalid_options(arguments, message, capsys):
    assert run_stn("attack", SEVEN_PATH, "--model", "mnist-stn", *arguments) == 2
    assert message in capsys.readouterr().err


def test_command_chooses_the_model_that_suits_the_image(capsys):
    assert run_stn("attack", SEVEN_PATH, "--epsilon", 0.1, "--steps", 1, "--n", 100, "--json") == 0
    output = json.loads(capsys.readouterr().out)
    assert [output[key] for key in ("model", "was", "n", "samples")] == ["mnist-stn", 7, 100, 16]


def test_command_attacks_a_custom_model(tmp_path, capsys):
    np.save(tmp_path / "gray.npy", GRAY_IMAGE.numpy())
    (tmp_path / "classes.txt").write_text("dark\nlight\n")
    arguments = ["--model", "tests.toys:Linear", "--shape", "1,4,4", "--sigma", 0, "--seed", 1]
    arguments += ["--classes", tmp_path / "classes.txt", "--epsilon", 0.35, "--mean", 0, "--std", 1]
    assert run_stn("attack", tmp_path / "gray.npy", *arguments) == 0
    assert "0.35 in ℓ₂ turns “light” into “dark”" in capsys.readouterr().out
