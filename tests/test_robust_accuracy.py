"""`evaluate_attack` on models with known margins, and the recorded attacks."""

import json
import math
import weakref

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

import stn_core as stn
from scripts import attack_checks, attack_records
from stn_core.data.datasets import as_dataset
from stn_core.evaluation import robust_accuracy
from stn_core.evaluation.attack_records import (
    ATTACK_RECORDS_DIRECTORY,
    PAPER_SIGMA,
    AttackRecord,
    RobustAccuracyCurve,
    load_attack_records,
    read_attack_record,
)
from stn_core.models.card import read_card
from stn_core.reporting.attack_curves import (
    AttackSeries,
    format_protocol,
    format_ranking,
    plot_robust_accuracy,
    select_defense_series,
)
from tests.toys import GRAY_IMAGE, Function, Linear

RECORD_PATHS = sorted(ATTACK_RECORDS_DIRECTORY.glob("*.json"))


def create_dataset(margins):
    """Images of class 1 at the given signed ℓ2 distances from the boundary of `Linear(0)`."""
    images = GRAY_IMAGE + torch.tensor(margins).view(-1, 1, 1, 1) * Linear().direction.view(4, 4)
    return TensorDataset(images, torch.ones(len(margins), dtype=torch.long))


@pytest.mark.parametrize(("sigma", "method"), [(0, ["pgd", "cw"]), (0.1, "pgd"), (0, "spsa")])
def test_accuracy_equals_the_fraction_of_margins_above_epsilon(sigma, method):
    loader = DataLoader(create_dataset([-0.2, 0.1, 0.3, 0.3, 0.6]), batch_size=2, shuffle=True)
    result = stn.evaluate_attack(
        Linear(0), loader, sigma=sigma, epsilon=[0.45, 0.2], method=method, seed=0
    )
    assert result.survival_counts.tolist() == [0, 1, 2, 2, 3]
    assert (result.clean_accuracy, result.accuracy) == (0.8, {0.2: 0.6, 0.45: 0.2})
    assert "0.2     60.0%  23.1% to 88.2%" in repr(result)


def test_default_seed_is_fresh_and_reproduces_the_result():
    dataset, options = create_dataset([0.21] * 30), {"sigma": 0.2, "epsilon": 0.15, "n": 100}
    first, second = (stn.evaluate_attack(Linear(0), dataset, steps=3, **options) for _ in range(2))
    repeated = stn.evaluate_attack(Linear(0), dataset, steps=3, seed=first.seed, **options)
    assert first.seed != second.seed
    assert np.array_equal(repeated.survival_counts, first.survival_counts)


def test_images_are_streamed_in_chunks(monkeypatch):
    live_images, peak_counts, progress = weakref.WeakSet(), [], []
    read_labeled_batch = robust_accuracy.read_labeled_batch

    def track_batch(dataset, indices):
        images, labels = read_labeled_batch(dataset, indices)
        live_images.add(images)
        peak_counts.append(sum(map(len, live_images)))
        return images, labels

    class LargeImages(Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            return torch.full((1, 256, 512), 0.5), 0

    monkeypatch.setattr(robust_accuracy, "read_labeled_batch", track_batch)
    model = Function(lambda x: x[:, 0, 0, :2] + torch.tensor([1, 0]))
    options = {"sigma": 0, "epsilon": 0.1, "steps": 1, "device": "cpu"}
    result = stn.evaluate_attack(
        model, LargeImages(), progress=lambda *a: progress.append(a), **options
    )
    assert result.accuracy == {0.1: 1}
    assert max(peak_counts) <= 8
    assert progress[-1] == (40, 40)


def test_a_name_a_directory_and_a_plain_module_give_the_same_result(
    mnist, digit_directory, tiny_mnist
):
    options = {"sigma": 0, "norm": "linf", "epsilon": 0.01, "steps": 1, "seed": 0}
    results = [
        stn.evaluate_attack("mnist-stn", "mnist", data_dir=tiny_mnist, **options),
        stn.evaluate_attack(mnist, digit_directory, **options),
    ]
    assert results[0].accuracy == results[1].accuracy
    assert results[0].accuracy[0.01] >= 0.9
    subset = stn.evaluate_attack(Function(mnist), "mnist", images=4, data_dir=tiny_mnist, **options)
    assert subset.indices.tolist() == [0, 5, 10, 15]
    assert np.array_equal(subset.survival_counts, results[0].survival_counts[::5])


def test_zero_gradients_are_not_counted_as_robustness():
    linear, dataset = Linear(0), create_dataset([0.1, 0.2])
    model = Function(lambda x: linear.to(x.device)((255 * x).round() / 255))
    with pytest.raises(stn.InputError, match=r"gradients are zero.*spsa"):
        stn.evaluate_attack(model, dataset, sigma=0, epsilon=0.5)
    result = stn.evaluate_attack(model, dataset, sigma=0, epsilon=0.5, method=["pgd", "spsa"])
    assert result.accuracy == {0.5: 0}


def test_zero_gradients_on_some_images_are_reported():
    model = Function(lambda x: Linear(0).to(x.device)(x).clamp(-0.8, 0.8))
    with pytest.warns(UserWarning, match="zero on 1 of the images"):
        result = stn.evaluate_attack(
            model, create_dataset([0.1, 0.7]), sigma=0.05, epsilon=0.2, seed=0
        )
    assert "spsa" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": []}, "epsilon must be"),
        ({"epsilon": [0.1, math.nan]}, "epsilon must be"),
        ({"epsilon": [0.1, 8], "norm": "linf"}, "8/255"),
        ({"method": []}, "method must"),
        ({"method": ["pgd", "fgsm"]}, "fgsm"),
        ({"surrogate": Linear()}, "no surrogate"),
        ({"images": 0}, "images must be"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(stn.InputError, match=message):
        stn.evaluate_attack(Linear(), create_dataset([0.1]), **{"sigma": 0, "epsilon": 1} | options)


def test_scripts_produce_records_that_read_back(tiny_mnist, tmp_path, monkeypatch):
    monkeypatch.setenv("STN_DATA_DIR", str(tiny_mnist))
    monkeypatch.setattr(attack_records, "EPSILONS", {"mnist": {"l2": [0.1], "linf": [0.9]}})
    monkeypatch.setattr(attack_records, "STEPS", 3)
    monkeypatch.setattr("sys.argv", ["", "mnist-stn:0.7", "--images", "2", "--out", str(tmp_path)])
    attack_records.main()
    record = read_attack_record(tmp_path / "mnist-stn.0.7.json")
    assert (record.format, record.idx, record.steps) == (2, [0, 10], 3)
    assert record.get_curve("l2", "black").compute_accuracy().tolist() == [1, 1]
    assert record.get_curve("linf", "white").compute_accuracy().tolist() == [1, 0]
    assert min(record.certified) > 0.1
    assert attack_records.parse_jobs("cifar10-stn:0.392") == [("cifar10-stn", 100 / 255)]
    check = attack_checks.check_certificates(as_dataset("mnist"), 2)
    assert (check.certified_count, check.success_count) == (2, 0)


def test_format_1_opens_with_its_protocol(tmp_path):
    curve = {"norm": "l2", "access": "white", "sizes": [0.0, 0.5], "survived": [2, 1]}
    content = {"format": 1, "model": "mnist-stn", "sha256": "", "sigma": 0.7, "steps": 20}
    content |= {"samples": 8, "idx": [0, 1], "certified": [0.6, 0.1], "curves": [curve]}
    (tmp_path / "record.json").write_text(json.dumps(content))
    record = read_attack_record(tmp_path / "record.json")
    assert record.get_curve("l2", "white").compute_accuracy().tolist() == [1, 0.5]
    protocol = format_protocol([AttackSeries("STN", "#000000", record)], "l2")
    assert "PGD and C-W" in protocol
    assert "1,000 votes at 99.9%" in protocol


def test_protocol_names_a_defense_with_other_steps():
    protocol = format_protocol(select_defense_series("mnist"), "l2")
    assert "20 steps of 8 noisy copies (160 steps for TRADES);" in protocol
    smoothed = [each for each in select_defense_series("mnist") if each.record.sigma]
    assert "steps for" not in format_protocol(smoothed, "l2")


@pytest.mark.parametrize("path", RECORD_PATHS, ids=lambda path: path.stem)
def test_recorded_attacks_respect_certificates_and_beat_transfer(path):
    record = read_attack_record(path)
    card = read_card(record.model)
    assert record.sha256 == card.sha256
    sigmas = [each.sigma for each in load_attack_records(record.model)]
    assert sigmas == list(attack_records.SIGMAS[record.model])
    for norm, l2_per_epsilon in [("l2", 1), ("linf", math.prod(card.input_shape) ** 0.5)]:
        white_box, black_box = record.get_curve(norm, "white"), record.get_curve(norm, "black")
        failure_radii = np.append(white_box.sizes, np.inf)[white_box.survived]
        assert len(failure_radii) >= 300
        if record.certified:
            # A failure at radius 0 is an abstention on a near tie, not an attack.
            is_inside = l2_per_epsilon * failure_radii < record.certified
            assert not ((failure_radii > 0) & is_inside).any()
        if black_box:
            assert (white_box.compute_accuracy() <= black_box.compute_accuracy() + 0.01).all()


def create_series(name, survived):
    curve = RobustAccuracyCurve(norm="l2", access="white", sizes=[0, 1], survived=survived)
    fields = {"sha256": "", "sigma": 0, "steps": 1, "samples": 1, "certified": []}
    record = AttackRecord(model=name, idx=list(range(len(survived))), curves=[curve], **fields)
    return AttackSeries(name, "#000000", record)


@pytest.mark.parametrize(
    ("win_count", "expected"), [(5, "A and B are level within sampling error"), (6, "A leads")]
)
def test_a_lead_requires_a_significant_paired_test(win_count, expected):
    # With no losses, the two-sided sign test gives p = 2 / 2**win_count.
    series = [
        create_series("B", [2] * 50 + [1] * 50),
        create_series("A", [2] * (50 + win_count) + [1] * (50 - win_count)),
    ]
    assert expected in format_ranking(series, "mnist", "l2", 1)[0]


@pytest.mark.parametrize("data", PAPER_SIGMA)
def test_figure_3_draws_each_record(data):
    series = select_defense_series(data)
    traces = {trace.name: trace for trace in plot_robust_accuracy(series, data, "linf", 0).data}
    for each in series:
        survived = np.array(each.record.get_curve("linf", "white").survived)
        assert traces[each.name].y[2] == (survived >= 3).mean()
    assert traces["TRADES"].x[1] == pytest.approx({"mnist": 0.05, "cifar10": 2}[data])
