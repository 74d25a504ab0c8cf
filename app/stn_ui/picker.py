"""The image picker: the gallery, a file, the camera, a drawing or a test set."""

from dataclasses import dataclass
from functools import partial

import streamlit as st

from stn_core.data.base import Pixels
from stn_core.data.datasets import STANDARD_DATASETS
from stn_core.data.decode import MAX_MEGABYTES
from stn_core.data.images import read_model_pixels
from stn_core.errors import InputError
from stn_core.models.card import Card
from stn_ui import gallery, markup, resources, tasks, uploads
from stn_ui.canvas import render_drawing_pad
from stn_ui.experiment import (
    CAMERA,
    DRAW,
    GALLERY,
    SOURCES,
    TEST_SET,
    TEST_SET_SIZE,
    UPLOAD,
    Experiment,
    bind_setting,
    get_experiment,
    update_experiment,
)
from stn_ui.own_images import OwnImage, get_own_images, read_own_image
from stn_ui.session_cache import clear_session_cache

_DOWNLOAD_MEGABYTES = {"mnist": 12, "cifar10": 170}
_OWN_IMAGE_NAMES = {UPLOAD: "Your upload", CAMERA: "Your photo", DRAW: "Your drawing"}
_KIND_NAMES = {"digit": "a handwritten digit", "thumbnail": "a tiny image", "photo": "a photo"}
_NOT_IN_LINK = "It goes to the model that suits it. A link or a reload does not carry your images."
_EMPTY_STATES = {
    UPLOAD: ("Upload a photo, or a picture of one digit.", _NOT_IN_LINK),
    CAMERA: ("Take a photo with the camera.", _NOT_IN_LINK),
    DRAW: ("Draw one digit on the pad.", "It is certified after each stroke."),
}
_ERRORS_KEY = "image_errors"
_MAX_LISTED_CLASSES = 10


@dataclass(frozen=True)
class SelectedImage:
    """A model input.

    Attributes:
        pixels: The image.
        description: Says which image it is, with its true class or why it has this model.
        true_label: Its class index, if that is known.
        warning: Says that the model does not suit it, if so.
    """

    pixels: Pixels
    description: str
    true_label: int | None = None
    warning: str | None = None


def get_gallery_image(card: Card, name: str) -> SelectedImage:
    """Return the gallery image `name` as the input of the model with `card`."""
    index, _, subject = name.partition("-")
    pixels = gallery.read_gallery_pixels(card, name)
    if not index.isdigit():
        return SelectedImage(pixels, f"Gallery photo: {subject}.")
    return _describe_test_image(card, pixels, gallery.get_album(card), int(index), subject)


def get_opening_image(card: Card) -> SelectedImage:
    """Return the default gallery image for the model with `card`."""
    return get_gallery_image(card, gallery.OPENING_IMAGES[gallery.get_album(card)])


def get_labeled_gallery(card: Card) -> list[tuple[Pixels, str]]:
    """Return the gallery's test images, each with the name of its true class."""
    names = [name for name in gallery.read_album(gallery.get_album(card)) if name[0].isdigit()]
    return [(gallery.read_gallery_pixels(card, name), name.partition("-")[2]) for name in names]


def _describe_test_image(
    card: Card, pixels: Pixels, data: str, index: int, class_name: str
) -> SelectedImage:
    description = f"{STANDARD_DATASETS[data]} test image {index}, true class “{class_name}”."
    label = card.classes.index(class_name) if class_name in card.classes else None
    return SelectedImage(pixels, description, label)


def describe_classes(card: Card) -> str:
    """Return a sentence on what the model can answer."""
    names = f": {', '.join(card.classes)}" if len(card.classes) <= _MAX_LISTED_CLASSES else ""
    return f"knows only {len(card.classes):,} classes{names}, and calls every image one of them."


def _describe_own_image(experiment: Experiment, image: OwnImage, pixels: Pixels) -> SelectedImage:
    card, kind = experiment.card, _KIND_NAMES[image.kind]
    preparation = "prepared as MNIST was" if card.style == "digit" else "cropped and scaled"
    description = (
        f"{_OWN_IMAGE_NAMES[experiment.source]}, {preparation}, "
        f"at {pixels.shape[2]} × {pixels.shape[1]} pixels."
    )
    if experiment.task != image.suitable_task and not experiment.task.is_custom:
        warning = f"This looks like {kind}, but the {experiment.task.title} model "
        return SelectedImage(pixels, description, warning=warning + describe_classes(card))
    if experiment.source != DRAW and not experiment.task.is_custom:
        description += (
            f" It looks like {kind}, so it went to the {experiment.task.title} model "
            f"({len(card.classes):,} classes). Choose another task to change that."
        )
    return SelectedImage(pixels, description)


def _has_test_set(card: Card) -> bool:
    return card.data in STANDARD_DATASETS


def get_selected_image() -> SelectedImage | None:
    """Return the experiment's image, or None if its source has none. See `format_empty_state`."""
    experiment = get_experiment()
    card = experiment.card
    if experiment.source == GALLERY:
        return get_gallery_image(card, experiment.image_name)
    if experiment.source == TEST_SET:
        data = resources.get_local_test_set(card.data) if _has_test_set(card) else None
        if data is None:
            return None
        index = min(experiment.index, len(data) - 1)
        pixels = read_model_pixels(data.pixels(index), card)
        return _describe_test_image(
            card, pixels, card.data, index, data.classes[data.labels[index]]
        )
    image = get_own_images().get(experiment.source)
    if image is None or isinstance(prepared := image.inputs[experiment.task.key], str):
        return None
    return _describe_own_image(experiment, image, prepared)


def format_empty_state() -> str:
    """Return HTML that says why `get_selected_image` has no image, and what to do."""
    experiment = get_experiment()
    source, data = experiment.source, experiment.card.data
    image = get_own_images().get(source)
    error = image.inputs[experiment.task.key] if image else _get_errors().get(source)
    if error is not None:
        return markup.format_error(f"{error} Try again, or choose an image from the gallery.")
    if source != TEST_SET:
        lines = _EMPTY_STATES[source]
    elif _has_test_set(experiment.card):
        lead = f"The {STANDARD_DATASETS[data]} test set is not on this server yet."
        lines = (lead, "Download it under Image, or choose from the gallery.")
    else:
        lines = ("Only Digits and CIFAR-10 have a test set here.", "Choose from the gallery.")
    return markup.format_callout(*lines, kind="open")


def _get_errors() -> dict[str, str]:
    errors: dict[str, str] = st.session_state.setdefault(_ERRORS_KEY, {})
    return errors


def _replace_own_image(source: str, content: bytes | None) -> None:
    """Free the image of `source`, and make `content` the experiment's image if it is one."""
    _get_errors().pop(source, None)
    model = get_experiment().model
    if get_own_images().pop(source, None) and source != DRAW:
        clear_session_cache()
    if content is None:
        return
    try:
        image = read_own_image(content, model, "digit" if source == DRAW else None)
    except InputError as error:
        _get_errors()[source] = str(error)
        return
    # In this order, σ and n see a change of model, and take its defaults if they are untouched.
    update_experiment(source=source, model=image.model, seed=image.seed)
    get_own_images()[source] = image


def select_image() -> SelectedImage | None:
    """Render the image picker and return the result of `get_selected_image`."""
    experiment = get_experiment()
    source = experiment.source
    st.container(key="sources").segmented_control(
        "Image",
        SOURCES,
        default=source,
        required=True,
        width="stretch",
        **bind_setting("source", source),
    )
    with st.container(key="source_input"):
        if source == GALLERY:
            _render_gallery(experiment)
        elif source == TEST_SET:
            _render_test_set(experiment)
        elif source == DRAW:
            render_drawing_pad(partial(_replace_own_image, DRAW))
        else:
            _render_file_input(source)
    return get_selected_image()


def _render_gallery(experiment: Experiment) -> None:
    album = gallery.get_album(experiment.card)
    st.container(key="gallery_photos" if album == "photos" else "gallery").pills(
        "Gallery",
        list(gallery.read_album(album)),
        default=experiment.image_name,
        format_func=partial(gallery.format_thumbnail, album),
        required=True,
        width="stretch",
        label_visibility="collapsed",
        **bind_setting("image", experiment.image_name),
    )


def _render_file_input(source: str) -> None:
    if not get_experiment().task.is_custom:  # it loads while the visitor looks for a photo
        resources.preload_model(tasks.list_tasks()[tasks.PHOTO_TASK].models[0])
    binding = uploads.bind_file_input(source, lambda files: _replace_own_image(source, files[0][1]))
    if source == CAMERA:
        # Without a resolution the stream restarts a second after each layout change, and a photo
        # that is taken during the restart is lost.
        st.camera_input("Take a photo", label_visibility="collapsed", resolution="720p", **binding)
    else:
        label = "A photo, a picture of one digit, or a .npy array"
        st.file_uploader(
            label, max_upload_size=MAX_MEGABYTES, label_visibility="collapsed", **binding
        )
    with st.container(key="privacy", horizontal=True, vertical_alignment="center"):
        st.html(markup.format_note("Kept in memory, for you alone. Never written to disk."))
        if source in get_own_images():
            st.button("Remove", on_click=_replace_own_image, args=[source, None])


def _render_test_set(experiment: Experiment) -> None:
    data, index = experiment.card.data, experiment.index
    if not _has_test_set(experiment.card):
        return
    if resources.get_local_test_set(data) is not None:
        st.number_input("Image number", 0, TEST_SET_SIZE - 1, index, **bind_setting("index", index))
    else:
        render_download_button(data)


def render_download_button(data: str) -> None:
    """Render a button that downloads the test set of "mnist" or "cifar10" and reruns the page."""
    if st.button(f"Download {STANDARD_DATASETS[data]} ({_DOWNLOAD_MEGABYTES[data]} MB)"):
        try:
            resources.download_test_set(data)
        except InputError as error:
            st.html(markup.format_error(str(error)))
        else:
            st.rerun()
