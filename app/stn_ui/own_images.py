"""A visitor's uploaded, photographed and drawn images, which exist only in their session."""

from dataclasses import dataclass, field

import streamlit as st

from stn_core.data.base import Pixels
from stn_core.data.images import open_image, read_model_pixels
from stn_core.errors import InputError
from stn_core.validation import resolve_seed
from stn_ui import tasks
from stn_ui.tasks import Task

_MIN_DECODED_SIZE = 512
_TASK_BY_KIND = {
    "digit": tasks.DIGIT_TASK,
    "thumbnail": tasks.SMALL_IMAGE_TASK,
    "photo": tasks.PHOTO_TASK,
}


@dataclass
class OwnImage:
    """An image with the model that it goes with. The file itself is not stored.

    Attributes:
        inputs: By task key, the model input, or the reason why the image cannot be one.
        kind: The result of `detect_image_kind`.
        suitable_task: The task that suits the image.
        model: The model that was last chosen for it, by the app or by the visitor.
        seed: Drawn after the image arrived, so the image cannot have been fitted to its noise.
    """

    inputs: dict[str, Pixels | str]
    kind: str
    suitable_task: Task
    model: str
    seed: int = field(default_factory=lambda: resolve_seed(None))


def get_own_images() -> dict[str, OwnImage]:
    """Return this visitor's images by source. The dictionary is the store itself."""
    images: dict[str, OwnImage] = st.session_state.setdefault("own_images", {})
    return images


def read_own_image(content: bytes, current_model: str, kind: str | None = None) -> OwnImage:
    """Decode an image file and choose its model.

    Args:
        content: The file's bytes.
        current_model: It stays the model if its task suits the image. A custom model suits any
            image, except that a digit model suits only digits.
        kind: The kind of image, or None to detect it.

    Raises:
        InputError: If `content` is not a readable image.
    """
    from stn_core.data.image_kind import detect_image_kind

    all_tasks = tasks.list_tasks()
    max_width = max(task.card.input_shape[2] for task in all_tasks.values())
    image = open_image(content, max(_MIN_DECODED_SIZE, 2 * max_width))
    inputs: dict[str, Pixels | str] = {}
    for key, task in all_tasks.items():
        try:
            inputs[key] = read_model_pixels(image, task.card)
        except InputError as error:
            inputs[key] = str(error)
    kind = kind or detect_image_kind(image)
    task = tasks.get_task_of_model(current_model)
    if not task.is_custom or (task.card.style == "digit" and kind != "digit"):
        task = all_tasks[_TASK_BY_KIND[kind]]
    return OwnImage(
        inputs, kind, task, current_model if current_model in task.models else task.models[0]
    )
