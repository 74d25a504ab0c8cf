"""The Attack page without a browser: server limits, invalid links and empty states."""

import html
import re
from urllib.parse import parse_qsl

import pytest
from streamlit.testing.v1 import AppTest

from stn_core.attacks.objective import Objective
from stn_core.paths import APP
from stn_core.sampling.sampler import Sampler
from stn_core.server_config import CONFIG_ENVIRONMENT_VARIABLE, get_server_config


@pytest.fixture(autouse=True)
def low_limits(monkeypatch, request):
    monkeypatch.setenv(CONFIG_ENVIRONMENT_VARIABLE, '{"max_votes": 50, "max_steps": 2}')
    get_server_config.cache_clear()
    request.addfinalizer(get_server_config.cache_clear)


def get_page_text(query):
    app = AppTest.from_file(str(APP / "streamlit_app.py"), default_timeout=120)
    app.switch_page("views/attack.py").query_params.update(parse_qsl(query))
    assert not app.run().exception
    markup = " ".join(each.proto.body for each in app.get("html"))
    return html.unescape(re.sub("<[^>]*>", " ", markup))


def test_page_keeps_to_the_server_limits(monkeypatch):
    requests, gradient_sigmas = [], []
    sample_predictions, compute_gradient = Sampler.sample_predictions, Objective.compute_gradient

    def record_requests(self, new_requests):
        requests.extend(new_requests := list(new_requests))
        return sample_predictions(self, new_requests)

    def record_gradient(self, *arguments):
        gradient_sigmas.append(self.sigma)
        return compute_gradient(self, *arguments)

    monkeypatch.setattr(Sampler, "sample_predictions", record_requests)
    monkeypatch.setattr(Objective, "compute_gradient", record_gradient)
    text = get_page_text("model=mnist-stn&image=00-7&n=100000&steps=200&l2_digit=6")
    assert "confidence, 50 votes" in text
    assert "limits are too low to search" in text
    # The server warms each sampler up once per process, on a black image.
    vote_counts = [request.vote_count for request in requests if request.image.any()]
    # The certificate, the attack's verdict, and the verdict after rounding.
    assert vote_counts in ([50] * 2, [50] * 3)
    assert gradient_sigmas.count(0.7) == 2


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("image=00-7&method=x&norm=l1&l2_digit=inf&steps=nan&target=10", "PGD at ℓ₂ size 1.25:"),
        ("image=00-7&method=cw&norm=linf", "C-W at ℓ₂ size"),
        ("image=00-7&method=transfer&target=7", "“7”: Undefended reads the target already"),
        ("image=00-7&n=2", "STN abstains even without an attack"),
        ("image=00-7&n=2&attacker=hand", "There is no radius to test"),
        ("image=00-7&noise=laplace", "smooths with Gaussian noise"),
    ],
)
def test_link_gives_the_expected_answer(query, expected):
    assert expected in get_page_text(f"model=mnist-stn&{query}")


def test_missing_upload_shows_no_result():
    text = get_page_text("model=mnist-stn&source=Upload")
    assert "upload" in text.lower()
    assert "fooled" not in text
