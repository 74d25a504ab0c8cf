"""The recipes against their formulas, and the guarantees of the training loop."""

import gc
import platform
import shlex
from dataclasses import replace

import psutil
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

import stn_core as stn
from stn_core.runtime import retain_freed_memory
from stn_core.training import loop, losses, optimizer
from stn_core.training.augment import apply_elastic_transform, augment_batch
from stn_core.training.losses import Batch
from stn_core.training.perturb import StepContext, make_noise_sampler, make_smoothadv_sampler
from stn_core.training.recipes import RECIPES
from tests.toys import GRAY_IMAGE, Linear, run_stn


class InterruptError(Exception):
    pass


def test_losses_match_the_published_formulas():
    clean, a, b = torch.randn(3, 6, 4, generator=torch.Generator().manual_seed(0))
    y = torch.arange(6) % 4
    F, A, B = (Categorical(logits=logits) for logits in (clean, a, b))
    mean = Categorical((A.probs + B.probs) / 2)
    expected = {
        "plain": -F.log_prob(y),
        "gaussian": -A.log_prob(y),
        "stn": -F.log_prob(y) - 2 * (F.probs * A.logits).sum(1),
        "stability": -(F.probs * A.logits).sum(1),
        "consistency": sum(2 * kl_divergence(mean, c) - c.log_prob(y) for c in (A, B)) / 2
        + 0.5 * mean.entropy(),
        "trades": 2 * kl_divergence(F, A) - F.log_prob(y),
        "madry": -A.log_prob(y),
    }
    for name, expected_losses in expected.items():
        sample = iter([clean] if name == "plain" else [a, b]).__next__
        loss = getattr(losses, RECIPES[name].loss)(Batch(lambda x: x, clean, y), sample, 2)
        assert float(loss) == pytest.approx(float(expected_losses.mean()), rel=1e-5)


def test_margin_loss_and_gradient_match_the_formula_on_a_linear_model():
    generator = torch.Generator().manual_seed(0)
    x, noise = torch.randn(2, 6, 1, 4, 4, generator=generator)
    w = torch.randn(16, generator=generator).requires_grad_()
    y, sigmas = torch.arange(6) % 2, torch.linspace(0.1, 0.3, 6)
    noisy = x + sigmas.view(6, 1, 1, 1) * noise / noise.std((1, 2, 3), keepdim=True)

    def compute_logits(images):
        return (images.flatten(1) @ w)[:, None] * torch.tensor([0, 1])

    margin = (2 * y - 1) * (noisy.flatten(1) @ w)
    adversarial = margin - 2 * sigmas * (w @ w.detach()) / w.detach().norm()
    p = margin.sigmoid()
    expected = (3 * p.detach() * (1 - adversarial.sigmoid().sqrt()) - p.log()).mean()
    actual = losses.compute_margin_loss(Batch(compute_logits, x, y), noisy.clone, 3)
    actual.backward()
    assert actual.item() == pytest.approx(expected.item(), rel=1e-5)
    assert torch.allclose(w.grad, torch.autograd.grad(expected, w)[0], atol=1e-5)


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_muon_update_is_orthogonal_and_uses_bfloat16_only_where_fast(has_bfloat16, monkeypatch):
    monkeypatch.setattr(optimizer, "has_fast_bfloat16", lambda device: has_bfloat16)
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(8, 8, 3, bias=False) for _ in range(2)]
    network = torch.nn.Sequential(*layers).to(memory_format=torch.channels_last)
    before = layers[1].weight.detach().clone()
    muon = optimizer.MuonAdamW(network, 1)
    muon.set_progress(0.5)
    muon.step(network(torch.randn(9, 8, 8, 8)).square().sum())
    step = ((0.95 * before - layers[1].weight.detach()) / 0.5).flatten(1)  # without weight decay
    assert torch.linalg.svdvals(step).tolist() == pytest.approx([1] * 8, abs=0.4)
    assert torch.allclose(step, step.bfloat16().float(), rtol=0, atol=1e-6) == has_bfloat16


def test_sigmas_fill_their_range_and_an_empty_range_is_refused():
    plan = stn.Plan(data="mnist", recipe="margin", sigma_min=0.3, sigma_max=0.5, sigma_power=1)
    context = StepContext(None, plan, None, torch.Generator().manual_seed(0))
    noise = make_noise_sampler(Batch(None, torch.zeros(500, 1, 100, 100), None), context)()
    quantiles = noise.std((1, 2, 3)).quantile(torch.tensor([0, 0.5, 1]))
    assert quantiles.tolist() == pytest.approx([0.3, 0.4, 0.5], abs=0.015)
    with pytest.raises(stn.InputError, match=r"sigma_min must be in \[0, 1\.2\]"):
        replace(plan, sigma_min=2, sigma_max=None).with_defaults("digit", 100)


@pytest.mark.parametrize(("style", "variant_count"), [("digit", 9), ("photo", 50)])
def test_augmentation_shifts_all_images_and_flips_only_photos(style, variant_count):
    batch = torch.rand(1, 3, 8, 8).expand(1000, -1, -1, -1)
    actual = augment_batch(batch, style, torch.Generator().manual_seed(0)).unique(dim=0)
    assert len(actual) == variant_count
    assert any(torch.equal(item, batch[0]) for item in actual)


def test_elastic_transform_displaces_70_percent_of_images_by_its_std():
    ramp = torch.linspace(0, 1, 40).expand(500, 1, 20, 40)  # proportional to the column index
    displacements = (
        39
        * (apply_elastic_transform(ramp, 0.5, torch.Generator().manual_seed(0)) - ramp)[..., 3:-3]
    )
    deformed = displacements[displacements.abs().amax((1, 2, 3)) > 0.01]
    assert len(deformed) == pytest.approx(350, abs=30)
    # Between the knots, bicubic weights keep 0.86 of the standard deviation.
    assert (deformed.mean(), deformed.std()) == pytest.approx((0, 0.86 * 0.5), abs=0.03)


def test_width_scales_a_new_network_only(tiny_mnist, tmp_path, mnist):
    arguments = ["train", "--data", "mnist", "--data-dir", tiny_mnist, "--recipe", "plain"]
    arguments += ["--epochs", 1, "--width", 0.5, "--bend", 1]
    assert run_stn(*arguments, "--out", tmp_path / "m") == 0
    model = stn.load_model(tmp_path / "m")
    assert 2 * model[-1].in_features == mnist[-1].in_features
    assert "--width 0.5 --bend 1.0" in model.card.commands[0]
    assert run_stn(*arguments, "--start-from", "mnist-stn", "--out", tmp_path / "n") == 2


@pytest.mark.parametrize("recipe", ["stn", "margin"])
def test_interrupted_run_resumes_to_the_same_weights(recipe, tiny_mnist, tmp_path, monkeypatch):
    def raise_interrupt(step, steps, loss):
        if step == 4:
            raise InterruptError

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    plan = stn.Plan(data="mnist", recipe=recipe, epochs=3, batch_size=8, width=0.25)
    options = {"data_dir": tiny_mnist, "device": "cpu"}
    expected = stn.train(plan, tmp_path / "uninterrupted", **options)
    with pytest.raises(InterruptError):
        stn.train(plan, tmp_path / "resumed", progress=raise_interrupt, **options)
    with pytest.raises(stn.InputError, match=f"recipe was {recipe}"):
        stn.train(stn.Plan(data="mnist", recipe="plain"), tmp_path / "resumed", **options)
    steps = []
    resumed = stn.train(
        plan, tmp_path / "resumed", progress=lambda s, *_: steps.append(s), **options
    )
    assert steps == [5, 6, 7, 8, 9]
    assert resumed.sha256 == expected.sha256
    with pytest.raises(stn.InputError, match="finished model"):
        stn.train(plan, tmp_path / "uninterrupted", **options)


def test_each_epoch_has_fresh_noise(tiny_mnist, tmp_path, monkeypatch):
    noises = []

    def record_loss(batch, noisy, weight):
        f, x = batch.forward, batch.images
        noise = (noisy() - x).flatten(1)
        noises.append(noise / noise.norm(dim=1, keepdim=True))
        return f(x).sum()

    monkeypatch.setattr(losses, RECIPES["gaussian"].loss, record_loss)
    stn.train(
        stn.Plan(data="mnist", recipe="gaussian", epochs=2), tmp_path / "m", data_dir=tiny_mnist
    )
    assert (noises[0] @ noises[1].T).abs().max() < 0.2


def test_command_trains_an_accurate_model_and_its_card_reproduces_it(
    tiny_mnist, tmp_path, monkeypatch
):
    monkeypatch.setenv("STN_DATA_DIR", str(tiny_mnist))
    monkeypatch.chdir(tmp_path)
    assert (
        run_stn(
            *"train --data mnist --recipe consistency --epochs 40 --width 0.5 --out a/m".split()
        )
        == 0
    )
    card = stn.load_model("a/m").card
    assert card.accuracy.clean >= 0.9
    assert run_stn(*shlex.split(card.commands[0])[1:]) == 0
    assert stn.load_model("m").card.accuracy == card.accuracy


def test_soft_and_mirror_are_inherited_and_logits_average_the_flip(
    digit_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    arguments = ["train", "--data", str(digit_directory), "--recipe", "gaussian", "--epochs", "1"]
    assert (
        run_stn(*arguments, "--soft", "--mirror", "--no-augment", "--width", 0.25, "--out", "first")
        == 0
    )
    assert run_stn(*arguments, "--start-from", "first", "--out", "second") == 0
    model, x = stn.load_model("second"), torch.rand(4, 3, 32, 32)
    assert (model.card.format, model.card.soft, model.card.mirror) == (3, True, True)
    assert "--soft --mirror --no-augment --" in model.card.commands[0]
    assert not {type(layer) for layer in model} & {torch.nn.ReLU, torch.nn.MaxPool2d}
    assert torch.allclose(model(x), (model[:](x) + model[:](x.flip(3))) / 2)
    model.mirror = False
    assert not model.matches_card()


def test_stem_is_a_first_layer_at_full_resolution(tiny_mnist, tmp_path):
    plan = stn.Plan(data="mnist", recipe="madry", stem=True, width=0.25, epochs=1, attack_steps=1)
    card = stn.train(plan, tmp_path / "model", data_dir=tiny_mnist)
    assert "--stem " in card.commands[0]
    assert stn.load_model(tmp_path / "model")[0](torch.rand(1, 1, 28, 28)).shape == (1, 16, 28, 28)
    with pytest.raises(stn.InputError, match="stem is for a new network"):
        replace(plan, width=None, start_from="mnist-stn")


def test_mirror_is_refused_for_digits(tiny_mnist, tmp_path):
    with pytest.raises(stn.InputError, match="mirrored digit"):
        stn.train(stn.Plan(data="mnist", recipe="stn", mirror=True), tmp_path, data_dir=tiny_mnist)


def test_no_augment_trains_on_unmodified_images(tiny_mnist, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        losses,
        RECIPES["plain"].loss,
        lambda b, *_: calls.append(b.images) or b.forward(b.images).sum(),
    )
    plan = stn.Plan(data="mnist", recipe="plain", epochs=2, no_augment=True)
    stn.train(plan, tmp_path / "m", data_dir=tiny_mnist)
    assert torch.equal(*(epoch.unique(dim=0) for epoch in calls))


def test_fine_tuning_keeps_the_commands_and_measures_on_the_holdout(tiny_mnist, tmp_path, mnist):
    plan = stn.Plan(data="mnist", recipe="stn", epochs=1, start_from="mnist-stn", holdout=5)
    card = stn.train(plan, tmp_path / "m", data_dir=tiny_mnist)
    assert card.commands[:-1] == mnist.card.commands
    assert (card.accuracy.measured_on, card.accuracy.images) == ("held-out training images", 5)


@pytest.mark.parametrize("recipe", ["trades", "madry"])
def test_adversarial_recipes_increase_the_loss_within_epsilon(
    recipe, tiny_mnist, tmp_path, monkeypatch
):
    calls = []

    def record_loss(batch, perturbed, weight):
        f, x, y = batch.forward, batch.images, batch.labels
        attacked = perturbed()
        losses = [
            torch.nn.functional.cross_entropy(z, y) for z in f(torch.cat([x, attacked])).chunk(2)
        ]
        calls.append(
            (float((attacked - x).abs().max()), attacked.requires_grad, losses[1] > losses[0])
        )
        return losses[0]

    monkeypatch.setattr(losses, RECIPES[recipe].loss, record_loss)
    plan = stn.Plan(
        data="mnist", recipe=recipe, epochs=2, start_from="mnist-stn", learning_rate=1e-6
    )
    assert stn.train(plan, tmp_path / "m", data_dir=tiny_mnist).sigma_range == (0, 0)
    assert calls[-1] == (pytest.approx(0.3, abs=1e-4), False, True)


def test_smoothadv_shifts_both_copies_equally_toward_a_linear_boundary():
    model, x, y = Linear(), GRAY_IMAGE.expand(3, -1, -1, -1), torch.tensor([1, 1, 0])
    noises = 0.1 * torch.randn(2, *x.shape, generator=torch.Generator().manual_seed(0))
    plan = stn.Plan(data="mnist", recipe="consistency", smoothadv=2)
    context = StepContext(model, plan, 1, None)
    adversarial = make_smoothadv_sampler(Batch(model, x, y), context, iter(x + noises).__next__)
    expected = torch.tensor([-2.0, -2, 2])[:, None] * model.direction
    for noise in noises:
        assert torch.allclose((adversarial() - x - noise).flatten(1), expected, atol=1e-5)


def train_until_first_checkpoint(plan, directory, monkeypatch, **options):
    def raise_interrupt(step, steps, loss):
        raise InterruptError

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(InterruptError):
        stn.train(plan, directory, progress=raise_interrupt, **options)


def test_format_1_checkpoint_resumes(tiny_mnist, tmp_path, monkeypatch):
    plan, options = stn.Plan(data="mnist", recipe="stn", epochs=2), {"data_dir": tiny_mnist}
    train_until_first_checkpoint(plan, tmp_path, monkeypatch, **options)
    saved = torch.load(tmp_path / "checkpoint.pt")
    del saved["plan"]["smoothadv"], saved["plan"]["measure_on"], saved["plan"]["sigma_min"]
    saved["plan"] = {k: v or 0 for k, v in saved["plan"].items() if k != "stem"}
    torch.save(saved | {"format": 1}, tmp_path / "checkpoint.pt")
    with pytest.raises(stn.InputError, match="smoothadv was 0"):
        stn.train(replace(plan, smoothadv=1), tmp_path, **options)
    expected = stn.train(plan, tmp_path / "uninterrupted", **options)
    assert stn.train(plan, tmp_path, **options).sha256 == expected.sha256


def test_run_resumes_with_its_weight_after_the_default_changes(tiny_mnist, tmp_path, monkeypatch):
    plan, options = stn.Plan(data="mnist", recipe="stn", epochs=2), {"data_dir": tiny_mnist}
    train_until_first_checkpoint(replace(plan, weight=2.0), tmp_path, monkeypatch, **options)
    with pytest.raises(stn.InputError, match="weight was 2"):
        stn.train(replace(plan, weight=3.0), tmp_path, **options)
    assert "--weight 2.0 " in stn.train(plan, tmp_path, **options).commands[-1]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has mallopt.")
def test_freed_memory_is_retained_within_the_block_and_released_after_it():
    size, process = 200 * 2**20, psutil.Process()
    with retain_freed_memory():
        tensor = torch.ones(size, dtype=torch.uint8)
        peak_rss = process.memory_info().rss
        del tensor
        assert process.memory_info().rss > peak_rss - size / 10
    assert process.memory_info().rss < peak_rss - size * 0.9


def test_200_steps_of_trades_use_constant_memory(tiny_mnist, tmp_path):
    measurements = []

    def record_memory(step, steps, loss):
        if step in (20, 200):
            gc.collect()
            measurements.append(sum(type(item) is torch.Tensor for item in gc.get_objects()))
            measurements.append(psutil.Process().memory_info().rss)

    plan = stn.Plan(
        data="mnist", recipe="trades", epochs=20, batch_size=2, attack_steps=1, width=0.25
    )
    stn.train(plan, tmp_path / "m", data_dir=tiny_mnist, progress=record_memory)
    assert measurements[2] == measurements[0]
    assert measurements[3] < measurements[1] + 30e6


def test_weight_zero_is_zero_and_none_is_the_default():
    plan = stn.Plan(data="mnist", recipe="stn", weight=0).with_defaults("digit", 60_000)
    assert "--weight 0 " in plan.format_command("out")
    assert replace(plan, weight=None).with_defaults("digit", 60_000).weight > 0


@pytest.mark.parametrize(
    ("recipe", "option"),
    [("plain", "sigma_max"), ("gaussian", "weight"), ("stn", "epsilon"), ("madry", "smoothadv")],
)
def test_unused_option_is_an_error_and_is_not_on_the_card(recipe, option):
    with pytest.raises(stn.InputError, match=f"{recipe} recipe does not use {option}, got 0.5"):
        stn.Plan(data="mnist", recipe=recipe, **{option: 0.5})
    plan = stn.Plan(data="mnist", recipe=recipe).with_defaults("digit", 60_000)
    assert option.replace("_", "-") not in plan.format_command("out")
