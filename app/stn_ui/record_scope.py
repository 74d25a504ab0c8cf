"""Which records Choose σ and Compare show: those on one data set, in one norm."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import streamlit as st

from stn_core.evaluation.comparison import are_comparable
from stn_core.evaluation.pretrained_records import list_recorded_models, shipped_runs
from stn_core.evaluation.reader import Run
from stn_core.reporting.protocols import NORM_BY_NOISE
from stn_core.validation import Noise
from stn_ui import controls, experiment, markup, resources, tasks, url_state
from stn_ui.custom_records import (
    RecordSet,
    list_custom_sets,
    load_server_sets,
    render_record_uploader,
)
from stn_ui.tasks import Task

_RECORDS_PARAMETER = "records"
# Page parameters that name record sets, and so are reset when the scope changes.
_DEPENDENT_PARAMETERS = ("curves", "listed", "only")


@dataclass(frozen=True)
class Scope:
    """Record sets that are all comparable with one another.

    Attributes:
        noise: The noise of every run.
        record_sets: The pretrained models' first. Empty if there are no records.
        data: The key of the pretrained task that has the same images, if there is one.
        focus: The custom record set that the visitor has selected, if any.
    """

    noise: Noise
    record_sets: list[RecordSet]
    data: str | None = None
    focus: RecordSet | None = None

    def find_set(self, run: Run) -> RecordSet:
        """Return the record set that contains `run`."""
        return next(record_set for record_set in self.record_sets if run in record_set.runs)


def select_scope() -> Scope:
    """Render the choice of data and norm, and return the records that belong to it."""
    current, custom_sets = experiment.get_experiment(), list_custom_sets()
    focus = _get_focus(custom_sets)
    if custom_sets:
        _render_source_list(custom_sets, focus)
    else:
        experiment.select_task()
    if url_state.read_text(_RECORDS_PARAMETER) and not focus:
        message = "This link names an uploaded file. Add it below to see its records."
        st.html(markup.format_note(message))
    if focus is None and current.task.is_custom:
        focus = next((each for each in custom_sets if each.model == current.model), None)
        if focus is None:
            return Scope(current.noise, [])
    if focus:
        reference, task = focus.runs[0], _find_pretrained_task(focus.runs[0])
        noise = reference.noise
    else:
        task, noise = current.task, _select_norm(current.task)
        reference = replace(_list_pretrained_sets(task, "gaussian")[0].runs[0], noise=noise)
    record_sets = [
        *(_list_pretrained_sets(task, noise) if task else []),
        *(each for each in custom_sets if each is focus or are_comparable(reference, each.runs[0])),
    ]
    return Scope(noise, record_sets, task.key if task else None, focus)


def render_uploader() -> None:
    """Render the uploader. An upload moves the page to the records that were added."""
    render_record_uploader(_set_focus)


def format_empty_scope(scope: Scope) -> str:
    """Return a callout that says how to get records for a scope that has none."""
    return markup.format_callout(
        f"There are no {NORM_BY_NOISE[scope.noise]} records for this task yet.",
        "Run “stn evaluate” on test images, with several values of --sigma. Then add its file "
        "under “Add your own results”, or start the app with --records FILE.",
        kind="open",
    )


def _get_focus(custom_sets: list[RecordSet]) -> RecordSet | None:
    name, task = url_state.read_text(_RECORDS_PARAMETER), experiment.get_experiment().task
    if name is None and task == tasks.get_default_task():
        # Whoever starts a server with --records expects to see them first.
        candidates = load_server_sets()
        return next((each for each in candidates if each.model in task.models), None) or next(
            iter(candidates), None
        )
    return next((each for each in custom_sets if each.name == name), None)


def _render_source_list(custom_sets: list[RecordSet], focus: RecordSet | None) -> None:
    all_tasks = tasks.list_tasks()
    titles = {key: task.title for key, task in all_tasks.items()}
    titles |= {f"records:{each.name}": f"Yours: {each.name}" for each in custom_sets}
    options = list(titles)
    value = f"records:{focus.name}" if focus else experiment.get_experiment().task.key

    binding = controls.bind_widget(_RECORDS_PARAMETER, value, _apply_source_change)
    st.selectbox("Task", options, options.index(value), titles.__getitem__, **binding)


def _apply_source_change(option: str) -> None:
    # Streamlit retains old callbacks, so a closure over record sets would keep removed ones alive.
    if option in tasks.list_tasks():
        experiment.update_experiment(_make_page_settings(""), task=option)
    else:
        _set_focus(next((s for s in list_custom_sets() if option == f"records:{s.name}"), None))


def _set_focus(record_set: RecordSet | None) -> None:
    """Select `record_set`, and move the experiment to its task, noise and σ."""
    changes: dict[str, Any] = {}
    if record_set:
        run, current = record_set.runs[0], experiment.get_experiment()
        if record_set.model:
            changes["model"] = record_set.model
        elif task := _find_pretrained_task(run):
            changes["task"] = task.key
        if sigmas := [each.sigma for each in record_set.runs if each.sigma]:
            changes["sigma"] = min(sigmas, key=lambda sigma: abs(sigma - current.sigma))
    name = record_set.name if record_set else None
    experiment.update_experiment(_make_page_settings(name), **changes)


def _make_page_settings(records: str | None) -> dict[str, str | None]:
    return {**dict.fromkeys(_DEPENDENT_PARAMETERS), _RECORDS_PARAMETER: records}


def _select_norm(task: Task) -> Noise:
    noise = experiment.get_experiment().noise
    if noise == "laplace" or _list_recorded_models(task, "laplace"):
        st.segmented_control(
            "Norm",
            list(NORM_BY_NOISE),
            default=noise,
            format_func=NORM_BY_NOISE.__getitem__,
            required=True,
            help="Gaussian noise certifies an ℓ₂ radius, and Laplace noise an ℓ₁ radius.",
            **experiment.bind_setting("noise", noise),
        )
    return noise


def _find_pretrained_task(run: Run) -> Task | None:
    for task in tasks.list_tasks().values():
        for model in _list_recorded_models(task, "gaussian")[:1]:
            if are_comparable(replace(shipped_runs(model)[0], noise=run.noise), run):
                return task
    return None


def _list_recorded_models(task: Task, noise: Noise) -> list[str]:
    models = [] if task.is_custom else [m for m in task.models if m in list_recorded_models()]
    return [model for model in models if resources.get_card(model).noise == noise]


@cache
def _list_pretrained_sets(task: Task, noise: Noise) -> list[RecordSet]:
    models = _list_recorded_models(task, noise)
    return [RecordSet(model, shipped_runs(model), model, is_custom=False) for model in models]
