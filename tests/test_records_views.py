"""Choose σ and Compare, run without a browser: what they say about which records."""

import gc
import json
import re
import weakref
from html import unescape

import numpy as np
import pytest
from streamlit.testing.v1 import AppTest

import stn_core as stn
from stn_core.models.card import read_card
from stn_core.paths import APP
from stn_core.server_config import CONFIG_ENVIRONMENT_VARIABLE, get_server_config
from stn_ui import custom_records, record_throughput, resources
from tests.synthetic_records import INCORRECT, UNANIMOUS, format_cohen_log, format_rows

THROUGHPUT = 5000


@pytest.fixture
def timed_models(monkeypatch):
    """The models whose throughput a page asks for. None is really loaded."""
    names = []
    monkeypatch.setattr(resources, "get_throughput", lambda name: names.append(name) or THROUGHPUT)
    monkeypatch.setattr(record_throughput, "_RATES_BY_ARCHITECTURE", {})
    return names


@pytest.fixture
def open_view(monkeypatch, timed_models, tmp_path):
    monkeypatch.setenv("STN_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(resources, "prefetch_records", lambda budget: None)

    def clear_caches():
        get_server_config.cache_clear()
        custom_records.load_server_sets.cache_clear()

    def start_view(view, config=None, **parameters):
        monkeypatch.setenv(CONFIG_ENVIRONMENT_VARIABLE, json.dumps(config or {}))
        clear_caches()
        app = AppTest.from_file(APP / "streamlit_app.py", default_timeout=120)
        app.switch_page(f"views/{view}.py")
        app.query_params.update({name: str(value) for name, value in parameters.items()})
        return app.run()

    yield start_view
    clear_caches()


def get_text(app):
    assert not app.exception, app.exception[0].message
    html = " ".join(element.proto.body for element in app.get("html"))
    return unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", html, flags=re.DOTALL))


def get_legend(app):
    [chart] = app.get("plotly_chart")
    return [trace["name"] for trace in json.loads(chart.proto.spec)["data"] if trace["name"]]


def upload_records(app, name, text):
    return app.file_uploader[0].set_value([(name, text.encode(), "text/plain")]).run()


def format_four_class_records():
    labels = [0, 1, 2, 3] * 10
    columns = {"idx": list(range(40)), "label": labels, "predict": labels, "radius": 1}
    counts = [f"{label}=300" for label in labels]
    return format_rows(
        columns | {"sigma": 0.4, "model": "own", "data": "test", "counts_300": counts}
    )


def format_cifar_log():
    reference = stn.shipped_runs("cifar10-stn")[0]
    return format_cohen_log(reference.idx[::2], reference.label[::2], radius=0.6)


def format_radius_records(confidence):
    reference = stn.shipped_runs("cifar10-stn")[0]
    labels = reference.label[:200].tolist()
    columns = {"idx": reference.idx[:200].tolist(), "label": labels, "predict": labels}
    protocol = {"sigma": 0.25, "n": 500, "confidence": confidence, "asked": 0.3, "bound": "cohen"}
    return format_rows(columns | protocol | {"radius": 0.31, "model": "own", "data": "cifar10"})


def test_every_model_trained_with_noise_has_records():
    names = [name for name in stn.shipped_models() if read_card(name).sigma_range[1] > 0]
    assert all(map(stn.shipped_runs, names))


@pytest.mark.parametrize("task", ["mnist", "cifar10", "imagenet"])
def test_every_recorded_model_trained_with_noise_is_on_both_pages(open_view, task):
    cards = [card for card in map(read_card, stn.shipped_models()) if card.data == task]
    for noise in {card.noise for card in cards}:
        models = {card.name for card in cards if card.noise == noise and card.sigma_range[1] > 0}
        text = get_text(open_view("choose", task=task, noise=noise, need=0.05))
        assert all(re.search(rf" {model}[ .]", text) for model in models)
        app = open_view("compare", task=task, noise=noise, preset="all", published="none")
        assert {key.partition(":")[0] for key in app.multiselect[0].value} >= models
        assert len(get_legend(app)) == len(app.multiselect[0].value)


def test_choose_says_when_no_sigma_reaches_accuracy_floor(open_view):
    runs = stn.shipped_runs("cifar10-margin")
    highest = max(np.mean(stn.certified_radii(run, n=300) >= 0) for run in runs)
    settings = {"goal": "Accuracy", "only": "cifar10-margin", "n": 300}
    text = get_text(open_view("choose", least=int(100 * highest) + 1, **settings))
    assert "No recorded σ reaches" in text and f"The highest is {highest:.1%}" in text
    text = get_text(open_view("choose", least=int(100 * highest), **settings))
    assert "Use σ" in text and "may fall short" in text


def test_choose_times_one_network_per_architecture(open_view, timed_models):
    best = stn.recommend_sigma("mnist", radius=1.5, n=10_000)
    assert "On this machine" in get_text(open_view("choose", task="mnist"))
    assert timed_models == [best.model]
    best = stn.recommend_sigma("mnist", radius=1.5, max_seconds=0.1, throughput=THROUGHPUT)
    text = get_text(open_view("choose", task="mnist", seconds=0.1))
    assert f"Use σ = {best.sigma:g} with n = {best.n:,}, on {best.model}" in text
    assert len(timed_models) <= 2


def test_choose_loads_photo_model_only_on_request(open_view, timed_models):
    app = open_view("choose", task="imagenet")
    assert "Not timed yet" in get_text(app) and not timed_models
    assert "On this machine" in get_text(app.button[0].click().run())


def test_choose_links_to_explore_within_vote_limit(open_view):
    link = open_view("choose", {"max_votes": 50}).get("page_link")[-1]
    assert "n=50&" in link.proto.query_string


def test_choose_uses_or_explains_files_without_counts(open_view):
    text = get_text(upload_records(open_view("choose"), "log.tsv", format_cifar_log()))
    assert "log.tsv cannot be used" in text and "not the σ" in text
    app = upload_records(open_view("choose"), "r.tsv", format_radius_records(0.999))
    assert "Use σ = 0.25 with n = 500, on own from r.tsv. Expect 100%" in get_text(app)
    assert "only at radius 0.3" in get_text(app.slider[0].set_value(0.5).run())


def test_server_records_open_first(open_view, tmp_path):
    (tmp_path / "votes.tsv").write_text(format_four_class_records())
    app = open_view("choose", {"records": [str(tmp_path / "votes.tsv")]})
    assert "Use σ = 0.4 with n = 300, on own from votes.tsv" in get_text(app)
    assert "on mnist-" in get_text(app.selectbox[0].select("mnist").run())
    assert "on cifar10-" in get_text(app.selectbox[0].select("cifar10").run())


def test_compare_moves_to_the_data_set_of_an_upload_records(open_view):
    app = upload_records(open_view("compare", task="imagenet"), "log.tsv", format_cifar_log())
    assert app.query_params["task"] in ("cifar10", ["cifar10"])
    legend = "; ".join(get_legend(app))
    assert "No stability training" in legend
    assert "log.tsv (σ unstated, the file's own radii, n unstated, confidence unstated" in legend
    assert "not like for like" in get_text(app)
    assert "log.tsv #2" in "; ".join(get_legend(upload_records(app, "log.tsv", format_cifar_log())))
    app = upload_records(app, "four.tsv", format_four_class_records())
    assert all(name.startswith("own from four.tsv") for name in get_legend(app))
    assert "listed under Task: log.tsv; log.tsv #2" in get_text(app)


def test_each_curve_states_its_own_protocol(open_view):
    app = upload_records(open_view("compare", n=1000), "r.tsv", format_radius_records(0.5))
    legend = get_legend(app)
    assert "n = 1,000, 99.9% confidence, 1,000 images" in legend[0]
    assert any("n = 500, 50% confidence, 200 images" in name for name in legend)
    assert "All curves: σ = 0.25." in get_text(app)


@pytest.mark.parametrize(
    ("error_count", "expected"), [(2, "level, within sampling error"), (6, "leads with 100.0%")]
)
def test_compare_claims_only_a_significant_lead(open_view, error_count, expected):
    app = open_view("compare")
    for name, errors in [("a.tsv", 0), ("b.tsv", error_count)]:
        counts = [INCORRECT] * errors + [UNANIMOUS] * (100 - errors)
        columns = {"idx": list(range(100)), "label": 0, "predict": 0, "radius": 0, "sigma": 0.5}
        app = upload_records(
            app, name, format_rows(columns | {"data": "own", "counts_1000": counts})
        )
    assert expected in get_text(app)


def test_removed_records_are_freed(open_view):
    app = upload_records(open_view("compare"), "four.tsv", format_four_class_records())
    reference = weakref.ref(app.session_state["uploaded_record_sets"][0].runs[0])
    app = next(button for button in app.button if button.label == "Remove them").click().run()
    assert "four.tsv" not in get_text(app)
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("view", "parameters", "expected"),
    [
        ("compare", {"at": 9}, "no image is certified"),
        ("compare", {"curves": ""}, "Pick at least one curve"),
        ("compare", {"at": "inf", "curves": "x", "preset": "x", "listed": "x"}, "radius 0.125"),
        ("compare", {"task": "imagenet", "at": 0}, "level, within sampling error"),
        ("compare", {"task": "imagenet", "listing": True}, "The photos do not ship"),
        ("compare", {"task": "imagenet", "noise": "laplace"}, "no ℓ₁ records"),
        ("compare", {"records": "gone.tsv"}, "This link names an uploaded file"),
        ("choose", {"need": "nan", "seconds": -1, "only": "../x", "bound": "x"}, "radius 0.25"),
        ("choose", {"only": "mnist-plain", "task": "mnist", "need": 2}, "no real gain"),
    ],
)
def test_link_gives_result_or_reason(open_view, view, parameters, expected):
    assert expected in get_text(open_view(view, **parameters))
