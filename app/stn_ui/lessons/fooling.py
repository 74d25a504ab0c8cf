"""Lesson 1: a small perturbation changes the prediction of an undefended network."""

import numpy as np
import streamlit as st
from numpy.typing import NDArray

import stn_core as stn
from stn_core.data.images import to_input_tensor
from stn_core.server_config import get_server_config
from stn_core.teaching.perturbation import add_random_perturbation
from stn_ui import controls, experiment, gallery, markup, picker, resources, tasks
from stn_ui.lessons import Lesson
from stn_ui.lessons.panel import create_panel, get_lesson_task
from stn_ui.markup import Tile

_EPSILONS = [
    0.0001,
    0.0003,
    0.001,
    0.002,
    0.003,
    0.005,
    0.01,
    0.02,
    0.03,
    0.05,
    0.1,
    0.15,
    0.2,
    0.3,
]
_DEFAULT_EPSILONS = {tasks.DIGIT_TASK: 0.2, tasks.SMALL_IMAGE_TASK: 0.02}
_STEP_COUNT = 20


def _show_next_image(task: str) -> None:
    names = list(gallery.read_album(task))
    current = experiment.get_experiment().image_name
    index = names.index(current if current in names else gallery.OPENING_IMAGES[task])
    experiment.update_experiment(task=task, image=names[(index + 1) % len(names)])


def _format_tiles(
    original: NDArray[np.float32], perturbed: NDArray[np.float32], name: str, labels: list[str]
) -> str:
    perturbation = perturbed - original
    gain = 0.5 / max(float(np.abs(perturbation).max()), 1e-6)
    tiles = [
        Tile(original, f"“{labels[0]}”", "The original image"),
        Tile(0.5 + gain * perturbation, f"+ {name}", f"The {name}, magnified"),
        Tile(perturbed, f"= “{labels[1]}”", f"The image with the {name}", labels[0] != labels[1]),
    ]
    return markup.format_image_strip(tiles, 130)


def _render_panel() -> None:
    panel, task = create_panel(), get_lesson_task()
    with panel.sliders:
        epsilon = controls.select_step(
            "Size of the change (ℓ∞)", _EPSILONS, "epsilon", _DEFAULT_EPSILONS[task]
        )
    name = f"{task}-plain"
    model, card = resources.get_model(name), resources.get_card(name)
    image = picker.get_selected_image() if experiment.get_experiment().task.key == task else None
    image = image or picker.get_opening_image(card)

    x = to_input_tensor(image.pixels)
    noisy = add_random_perturbation(x.numpy(), epsilon)
    label, noisy_label = (int(model(each[None]).argmax()) for each in (x, to_input_tensor(noisy)))
    config = get_server_config()
    with resources.acquire_compute_slot():
        attack = stn.attack(
            model,
            x,
            label,
            sigma=0,
            norm="linf",
            epsilon=epsilon,
            steps=config.limit_steps(_STEP_COUNT),
            seed=0,
            device=config.device,
        )
    assert attack.label is not None  # a base classifier does not abstain
    before, after_noise, after_attack = (
        card.classes[each] for each in (label, noisy_label, attack.label)
    )

    if attack.success:
        lead = f"Fooled: a crafted change of {epsilon:g} turns “{before}” into “{after_attack}”."
    else:
        lead = f"Not fooled: after a crafted change of {epsilon:g}, it still says “{before}”."
    outcome = "fails" if noisy_label == label else f"turns it into “{after_noise}”"
    panel.answer.html(
        markup.format_callout(
            lead, f"A random change of that size {outcome}.", kind="open" * attack.success
        )
    )
    panel.figure.html(
        _format_tiles(x.numpy(), attack.image.numpy(), "crafted change", [before, after_attack])
    )
    panel.figure.html(_format_tiles(x.numpy(), noisy, "random change", [before, after_noise]))
    note = f"{image.description} The changes are magnified, with gray for none."
    panel.figure.html(markup.format_note(note))
    with panel.more, st.container(horizontal_alignment="center"):
        st.button("Another image", on_click=_show_next_image, args=[task])


LESSON = Lesson(
    topic="Attacks",
    title="A tiny change fools a network",
    text="This network labels most images correctly. Yet an **attacker** who can look inside it "
    "can craft a faint pattern that changes its answer, though not yours.\n\n"
    "Pixels run from 0 to 1, and a change has two usual sizes. Its **ℓ∞** size is the most that "
    "any one pixel moves. Its **ℓ₂** size is the straight-line distance between the two images.",
    exercise="Move the slider to find the smallest crafted change that fools the network.",
    question="An attack fails at some size. Is the network safe at that size?",
    answer="No. The random change fails at sizes where the crafted one succeeds, and a cleverer "
    "attack may succeed where both fail. To rule out every attack takes a proof, which is called "
    "a **certificate**.",
    parameters=("epsilon",),
    render=_render_panel,
    uses_task=True,
)
