"""The CUDA path: noise on the device, reduced precision, packed batches and graph replay."""

import pytest
import torch
from scipy import stats

import stn_core as stn
from stn_core.sampling.sampler import SampleRequest, get_sampler
from tests.toys import GRAY_IMAGE, Linear

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def test_linear_model_has_its_true_vote_probability():
    certificate = stn.certify(Linear(0.3), GRAY_IMAGE, sigma=0.25, n=1_000_000, seed=0)
    assert (certificate.device, certificate.precision) == ("cuda", "tf32")
    expected = stats.norm.cdf(0.3 / 0.25)
    assert certificate.counts[1] / certificate.n == pytest.approx(expected, abs=0.002)


def test_noise_ignores_the_batch_size():
    small, large = (
        stn.certify(Linear(), GRAY_IMAGE, sigma=0.5, n=9000, seed=0, batch_size=batch_size)
        for batch_size in (100, 4096)
    )
    assert small.counts == large.counts


@pytest.mark.parametrize(("precision", "expected_label"), [("float32", 1), ("tf32", 0)])
def test_precision_names_the_arithmetic_that_ran(precision, expected_label):
    # TF32 has 10 mantissa bits, so it rounds 1 + 2^-13 to 1, and the bias then decides.
    layer = torch.nn.Linear(1024, 64).requires_grad_(False)
    layer.weight.zero_()[:2] = torch.tensor([[1], [1 + 2**-13]])
    layer.bias.zero_()[0] = 2**-4
    sampler = get_sampler(layer, (1024,), precision=precision)
    assert sampler.predict_base_labels(torch.ones(1, 1024)) == [expected_label]


@pytest.mark.parametrize("name", ["mnist-stn", "mnist-margin"])
def test_replayed_float16_votes_match_the_module(name, seven):
    model, request = stn.load_model(name), SampleRequest(seven, 1.2, "gaussian", 0, 0, 20_000)
    sampler = get_sampler(model, (1, 28, 28))
    votes = torch.cat([labels for _, labels in sampler.sample_predictions([request])])
    assert (sampler.precision, sampler.device.type) == ("float16", "cuda")
    expected = model(sampler.sample_noisy_copies(request)).argmax(1)
    assert (votes == expected).float().mean() > 0.99


def test_counts_ignore_the_other_images_in_a_batch(mnist, seven):
    sampler = get_sampler(mnist, (1, 28, 28))
    requests = [SampleRequest(seven.roll(i, 2), 1.2, "gaussian", i, i, 700) for i in range(20)]
    separate = [counts for request in requests for counts in sampler.sample_counts([request])]
    assert list(sampler.sample_counts(requests)) == separate
