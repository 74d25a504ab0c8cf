"""The layout of a lesson's interactive panel, and its link to the shared experiment."""

from dataclasses import dataclass

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from stn_ui import experiment, markup, tasks

_SMALL_TASKS = (tasks.DIGIT_TASK, tasks.SMALL_IMAGE_TASK)


@dataclass(frozen=True)
class Panel:
    """The containers of a panel, from top to bottom.

    Attributes:
        answer: The result as a sentence.
        sliders: The main controls. On a phone they stay at the bottom of the screen for as long
            as the figure is visible.
        figure: The figure.
        more: Further controls.
    """

    answer: DeltaGenerator
    sliders: DeltaGenerator
    figure: DeltaGenerator
    more: DeltaGenerator


def create_panel() -> Panel:
    """Create the panel's containers. Call it once per lesson."""
    panel = st.container(key="lesson_panel", gap="xsmall")
    names = ("answer", "sliders", "figure", "more")
    return Panel(*(panel.container(key=f"lesson_{name}", gap="xsmall") for name in names))


def get_lesson_task() -> str:
    """Return the key of the experiment's task if its models are small, else CIFAR-10's."""
    key = experiment.get_experiment().task.key
    return key if key in _SMALL_TASKS else tasks.SMALL_IMAGE_TASK


def select_lesson_task() -> None:
    """Render the choice between the tasks that lessons support. It changes the experiment."""
    key, all_tasks = get_lesson_task(), tasks.list_tasks()
    st.segmented_control(
        "Images",
        _SMALL_TASKS,
        default=key,
        format_func=lambda each: all_tasks[each].title,
        required=True,
        label_visibility="collapsed",
        **experiment.bind_setting("task", key),
    )
    if key != (current := experiment.get_experiment().task).key:
        note = f"This lesson needs a fast network, so it shows {all_tasks[key].title} instead of"
        st.html(markup.format_note(f"{note} “{current.title}”."))
