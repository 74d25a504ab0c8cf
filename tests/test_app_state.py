"""The app's state without a browser: URL parsing, defaults, seeds and memory limits."""

from unittest.mock import Mock

import numpy as np
import pytest
import streamlit as st
from streamlit.runtime.scriptrunner import StopException
from streamlit.runtime.uploaded_file_manager import DeletedFile, UploadedFile, UploadedFileRec
from streamlit.testing.v1 import AppTest

import stn_core as stn
from stn_core.paths import APP
from stn_ui import experiment, gallery, resources, session_cache, tasks, uploads, url_state
from stn_ui.own_images import get_own_images, read_own_image
from tests.toys import GALLERY

INVALID_VALUES = ["", "inf", "nan", "-1", "1e999", "../x", "9" * 5000, "\x00", "![x](y)"]


class QueryParameters(dict):
    def to_dict(self):
        return dict(self)

    def from_dict(self, values):
        self.clear()
        self.update(values)


@pytest.fixture
def open_page(monkeypatch):
    """A function that starts a page with the given URL parameters, in one fake session."""
    monkeypatch.setattr(st, "session_state", {})
    monkeypatch.setattr(st, "query_params", QueryParameters())

    def start_page(page="explore", **parameters):
        st.query_params.from_dict(url_state.format_parameters(parameters))
        url_state.start_page(page)
        return experiment.get_experiment()

    return start_page


def apply_changes(**changes):
    experiment.update_experiment(**changes)
    return experiment.get_experiment()


@pytest.mark.parametrize("text", INVALID_VALUES, ids=lambda text: repr(text[:8]))
def test_invalid_parameters_give_the_defaults(open_page, text):
    assert open_page(**dict.fromkeys(experiment.PARAMETERS, text)) == open_page()


def test_every_model_belongs_to_a_task_and_round_trips_through_the_url(open_page):
    for task in tasks.list_tasks().values():
        assert len({tasks.get_method_title(model) for model in task.models}) == len(task.models)
        assert task.models[0].endswith("-stn")
    for model in stn.shipped_models():
        original = open_page(model=model, task="mnist", sigma=0.39, n=123, confidence=0.99, seed=7)
        assert model == original.model in original.task.models
        assert original.image_name in gallery.read_album(gallery.get_album(original.card))
        assert open_page(**original.to_parameters()) == original


def test_only_untouched_settings_take_the_defaults_of_a_new_page_or_task(open_page):
    open_page()
    assert experiment.derive_experiment({}, "compare").confidence == 0.999
    assert apply_changes(task="mnist").sigma == 0.7
    apply_changes(sigma=0.4, confidence=0.999)
    open_page("compare", **experiment.derive_experiment({}, "compare").to_parameters())
    derived = experiment.derive_experiment({"task": "cifar10"}, "explore")
    assert (derived.sigma, derived.confidence, derived.n) == (0.4, 0.999, 1000)


def test_change_of_task_keeps_the_method_and_lowers_n_for_a_slow_model(open_page):
    open_page(model="mnist-plain", n=100_000)
    assert apply_changes(task="cifar10").model == "cifar10-plain"
    assert experiment.get_experiment().n == 100_000
    assert apply_changes(task="imagenet").n == 100


def test_own_image_never_takes_its_seed_or_model_from_an_older_url(open_page):
    open_page(source="Upload", seed=0)
    content = (GALLERY / "mnist" / "00-7.png").read_bytes()
    image = get_own_images()["Upload"] = read_own_image(content, "cifar10-stn")
    current = open_page(source="Upload", model="imagenet-stn", seed=0)
    assert (current.model, current.seed) == ("mnist-stn", image.seed)
    assert image.seed not in (0, read_own_image(content, "cifar10-stn").seed)
    assert apply_changes(model="mnist-gaussian").seed == image.seed
    assert apply_changes(source="Gallery").seed == 0
    assert apply_changes(task="cifar10").model == "cifar10-gaussian"
    current = apply_changes(source="Upload")
    assert (current.model, current.seed) == ("mnist-gaussian", image.seed)
    assert apply_changes(seed=5).seed == 5


def test_drawing_always_has_a_digit_model(open_page):
    assert open_page(source="Draw", model="imagenet-stn").model == "mnist-stn"
    assert apply_changes(task="cifar10").source == "Gallery"


def test_session_cache_evicts_the_least_recently_used_bytes(open_page):
    computed = []

    def get_block(key):
        def compute_block():
            computed.append(key)
            return {"image": [np.zeros(session_cache.MAX_SESSION_BYTES // 4, np.uint8)]}

        return session_cache.get_or_compute(key, compute_block)

    for key in "abcadab":
        get_block(key)
    assert computed == list("abcdb")


def test_uploaded_file_is_freed_once_it_is_read():
    app = AppTest.from_file(APP / "streamlit_app.py", default_timeout=120)
    app.query_params.update(source="Upload", n="10")
    app.run()
    content = (GALLERY / "mnist" / "00-7.png").read_bytes()
    with pytest.MonkeyPatch.context() as patch:
        removed = []
        manager = "streamlit.runtime.memory_uploaded_file_manager.MemoryUploadedFileManager"
        patch.setattr(f"{manager}.remove_file", lambda *arguments: removed.append(arguments))
        app.file_uploader[0].upload("seven.png", content, "image/png").run()
    assert not app.exception
    assert len(removed) == 1
    assert app.slider[0].value == 0.7  # the default for digits, which the image turned out to be
    assert app.file_uploader[0].value is None
    assert app.session_state["results"].entries.currsize > 0
    next(button for button in app.button if button.label == "Remove").click().run()
    assert app.session_state["own_images"] == {}
    assert "results" not in app.session_state


@pytest.mark.parametrize("task", ["mnist", "cifar10"])
def test_opening_image_has_split_but_clear_votes(open_page, task):
    """If retraining fails this, choose another image in `gallery.OPENING_IMAGES`."""
    current = open_page(task=task)
    model = resources.get_model(current.model)
    x = stn.read_image(gallery.read_gallery_pixels(current.card, current.image_name), model)
    certificate = stn.certify(model, x, sigma=current.sigma, n=current.n, seed=current.seed)
    assert current.card.classes[certificate.label] == current.image_name.partition("-")[2]
    assert 0.7 < max(certificate.counts) / current.n < 0.97


def test_upload_that_a_rerun_interrupts_is_delivered_once(open_page, monkeypatch):
    monkeypatch.setattr(uploads, "get_script_run_ctx", Mock())
    on_upload = Mock(side_effect=[StopException, None])
    binding = uploads.bind_file_input("photo", on_upload)
    st.session_state[binding["key"]] = UploadedFile(UploadedFileRec("1", "a.png", "", b"x"), None)
    with pytest.raises(StopException):
        binding["on_change"]()
    st.session_state[binding["key"]] = DeletedFile("1")
    binding["on_change"]()
    binding["on_change"]()
    assert [call.args for call in on_upload.call_args_list] == [([("a.png", b"x")],)] * 2
