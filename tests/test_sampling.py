"""Noise, the sampler and its thread pool."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import stn_core as stn
from stn_core import runtime
from stn_core.sampling import workers
from stn_core.sampling.devices import choose_device
from stn_core.sampling.noise import NoiseStream
from stn_core.sampling.requests import iter_noisy_batches
from stn_core.sampling.sampler import SampleRequest, get_sampler
from stn_core.vote_cache import VoteCache
from tests.toys import GRAY_IMAGE, Function, Linear

CPU = torch.device("cpu")


def sample_labels(sampler, request):
    return torch.cat([votes for _, votes in sampler.sample_predictions([request])])


@pytest.mark.parametrize(
    ("noise", "distribution"),
    [("gaussian", stats.norm(0, 0.5)), ("laplace", stats.laplace(0, 0.5**1.5))],
)
def test_noise_has_its_distribution_and_is_independent(noise, distribution):
    rows = NoiseStream(100, noise, 0, CPU).fill(torch.empty(2000, 100), 0, 0.5).numpy()
    assert stats.kstest(rows.ravel(), distribution.cdf).pvalue > 0.001
    assert len(np.unique(rows, axis=0)) == len(rows)
    for lag in (1, 25):
        assert abs(np.corrcoef(rows[lag:].ravel(), rows[:-lag].ravel())[0, 1]) < 0.01


def test_seeds_that_differ_above_32_bits_give_other_noise():
    a, b = (
        NoiseStream(8, "gaussian", s, CPU).fill(torch.empty(1, 8), 0, 1) for s in (1, 2**32 + 1)
    )
    assert not torch.equal(a, b)


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_votes_ignore_batch_size_threads_start_and_n(noise):
    def sample_votes(batch_size, start, stop):
        sampler = get_sampler(Linear(0.05), (1, 4, 4), batch_size=batch_size)
        return sample_labels(sampler, SampleRequest(GRAY_IMAGE, 0.5, noise, 3, start, stop))

    expected, threads = sample_votes(None, 0, 700), torch.get_num_threads()
    assert 200 < expected.sum() < 500
    try:
        for count, batch_size in ((1, 7), (3, 64), (2, 1000)):
            torch.set_num_threads(count)
            assert torch.equal(sample_votes(batch_size, 0, 333), expected[:333])
            assert torch.equal(sample_votes(batch_size, 333, 700), expected[333:])
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("batch_size", [7, 50, 1000])
def test_counts_are_split_at_checkpoints(batch_size):
    sampler = get_sampler(Linear(0.05), (1, 4, 4), batch_size=batch_size)
    requests = [SampleRequest(GRAY_IMAGE, 0.5, "gaussian", seed, 0, 700) for seed in (0, 1)]
    parts = (part for b in requests for part in sample_labels(sampler, b).tensor_split([100, 300]))
    expected = [part.bincount().tolist() for part in parts]
    assert list(sampler.sample_counts(requests, [100, 300, 700])) == expected


def test_rate_is_measured_in_wall_time(monkeypatch):
    elapsed = []

    def classify_in_1_ms_each(x):
        elapsed.append(len(x) / 1000)  # one clock for all workers, as under a quota of one core
        return x.flatten(1)[:, :2]

    sampler = get_sampler(Function(classify_in_1_ms_each), (1, 4, 4), batch_size=8, device="cpu")
    monkeypatch.setattr("time.perf_counter", lambda: sum(elapsed))
    assert sampler.measure_rate() == pytest.approx(1000)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000"}, 1.5),
        ({"cpu.max": "max 100000"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ({}, math.inf),
    ],
)
def test_cpu_quota_is_read_from_either_cgroup_version(files, expected, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content + "\n")
    assert runtime.read_cpu_quota(tmp_path) == expected


def test_thread_count_follows_the_cpu_quota(monkeypatch):
    monkeypatch.setattr(runtime, "read_cpu_quota", lambda _: 2.5)
    thread_count = torch.get_num_threads()
    try:
        torch.set_num_threads(64)
        runtime.limit_threads_to_cpu_quota.cache_clear()
        assert workers.get_worker_count(choose_device("cpu")) == 3
    finally:
        torch.set_num_threads(thread_count)


def test_mps_is_never_the_default_device(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    assert choose_device() == CPU


def test_accelerator_work_from_any_thread_runs_on_one_thread():
    run = partial(workers.run_on_device_thread, torch.device("mps"))
    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(run, [threading.get_ident] * 20))) == 1


def test_packed_batches_hold_the_inputs_of_each_request():
    requests = [
        SampleRequest(torch.rand(3, 4, 5), 0.1 * (1 + i), "gaussian", i, 7 * i, 7 * i + 40)
        for i in range(5)
    ]
    packed = torch.cat([batch.clone() for batch in iter_noisy_batches(requests, 64, CPU)])
    expected = torch.cat([next(iter_noisy_batches([request], 40, CPU)) for request in requests])
    assert torch.equal(packed[:200], expected)
    assert not packed[200:].any()


def test_sampler_is_cached_until_the_module_changes():
    model = Linear()
    sampler = get_sampler(model, (1, 4, 4))
    assert get_sampler(model, (1, 4, 4)) is sampler
    model.margin = -0.3
    assert get_sampler(model, (1, 4, 4)).predict_base_labels(GRAY_IMAGE[None]) == [0]


class NonFoldableModel(nn.Module):
    """Uses `view`, and needs a convolution's output both before and after its BatchNorm."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

    def forward(self, x):
        x = self.conv(x)
        return (self.norm(x) + x).view(len(x), -1)


@pytest.mark.parametrize("kind", ["foldable", "non-foldable", "double"])
def test_a_users_module_votes_as_it_would_itself(kind):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())
    model = NonFoldableModel() if kind == "non-foldable" else plain
    model(5 * torch.randn(50, 3, 4, 5))  # gives BatchNorm statistics worth folding
    model.eval()
    sampler = get_sampler(
        model.double() if kind == "double" else model, (3, 4, 5), precision="float32"
    )
    request = SampleRequest(torch.rand(3, 4, 5), 1.0, "gaussian", 0, 0, 300)
    expected = model.float()(sampler.sample_noisy_copies(request).cpu().contiguous()).argmax(1)
    assert torch.equal(sample_labels(sampler, request).cpu(), expected)


def test_noisy_copies_are_the_image_plus_the_same_unit_noise_at_every_sigma():
    image, sampler = torch.rand(3, 4, 5), get_sampler(nn.Flatten(), (3, 4, 5))
    small, large = (
        sampler.sample_noisy_copies(SampleRequest(image, sigma, "gaussian", 0, 0, 3)).cpu() - image
        for sigma in (0.1, 0.4)
    )
    assert torch.allclose(4 * small, large, atol=1e-5)


def test_edited_pretrained_model_is_certified_as_edited(seven):
    model = stn.load_model("mnist-stn")
    assert stn.certify(model, seven, sigma=0.25, n=100).label == 7
    model[-1].bias.data[3] += 1000
    c = stn.certify(model, seven, sigma=0.25, n=100, device="cpu")
    assert (c.label, c.precision) == (3, "float32")


def test_batches_shrink_when_memory_runs_out():
    def raise_out_of_memory(x):
        if len(x) > 12:
            raise torch.OutOfMemoryError
        return Linear()(x)

    certificate = stn.certify(
        Function(raise_out_of_memory), GRAY_IMAGE, sigma=0.5, seed=0, device="cpu"
    )
    assert (
        certificate.counts
        == stn.certify(Linear(), GRAY_IMAGE, sigma=0.5, seed=0, device="cpu").counts
    )


def test_vote_cache_samples_only_the_missing_votes():
    seen = []
    model = Function(lambda x: seen.append(len(x)) or Linear()(x))
    sampler = get_sampler(model, (1, 4, 4), batch_size=50, device="cpu")
    cache = VoteCache(sampler, GRAY_IMAGE, 0.25, "gaussian", 0)
    for n, new in ((1000, 1000), (300, 0), (1500, 500)):
        seen.clear()
        assert list(cache.sample_votes(n))[-1] == n
        assert sum(seen) == new
        expected = stn.certify(Linear(), GRAY_IMAGE, sigma=0.25, n=n, seed=0, device="cpu")
        assert cache.certify_prefix(n, 0.95, anytime=False) == expected
        assert cache.get_count_history(n)[-1].tolist() == expected.counts
    _, decided = stn.certify_radius(Linear(), GRAY_IMAGE, 0.2, sigma=0.25, seed=0, device="cpu")
    assert list(cache.sample_until_decided(100_000, 0.2, 0.95))[-1] == decided.n


def test_pool_defers_job_with_priority_delay():
    pool, gate, order = workers.get_pool(1), threading.Event(), []
    pool.submit(gate.wait)
    delays = {"long run": 60, "first": 0, "second": 0}
    jobs = [pool.submit(partial(order.append, name), delay) for name, delay in delays.items()]
    gate.set()
    wait(jobs)
    assert order == ["first", "second", "long run"]
