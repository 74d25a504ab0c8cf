"""The Attack page's automatic mode: one attack on several defenses, against the certificate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from torch import Tensor

from stn_core.attacks.comparison import (
    DefenseResult,
    SkippedDefense,
    choose_stronger_result,
    limit_search_plan,
)
from stn_core.attacks.decision_slice import (
    compute_decision_slice,
    limit_slice_votes,
)
from stn_core.attacks.defenses import Defense, select_defenses
from stn_core.attacks.minimum_perturbation import ROUND_COUNT
from stn_core.attacks.plan import METHODS, AttackPlan
from stn_core.certificates.radii import convert_linf_radius
from stn_core.errors import InputError
from stn_core.reporting import attack_messages
from stn_core.reporting.attack_slice import plot_decision_slice
from stn_core.reporting.messages import NORM_NAMES
from stn_core.server_config import get_server_config
from stn_ui import attack_views, controls, markup, resources
from stn_ui.attack_context import FRAME_SECONDS, create_base_plan, load_attack_context
from stn_ui.attack_settings import AttackSettings, get_cards
from stn_ui.charts import render_chart
from stn_ui.experiment import Experiment
from stn_ui.frames import FrameTimer
from stn_ui.picker import SelectedImage
from stn_ui.session_cache import get_or_compute

Result = TypeVar("Result")
_STOPPED_KEY = "stopped_attack"


class _StoppedError(Exception):
    """The visitor pressed Stop, and the next result is not cached."""


class AutomaticAttackView:
    """Renders the automatic mode in one script run, each result as soon as it is known."""

    def __init__(
        self,
        layout: controls.Layout,
        answer_slot: DeltaGenerator,
        experiment: Experiment,
        image: SelectedImage,
        settings: AttackSettings,
    ) -> None:
        self._layout, self._answer_slot, self._settings = layout, answer_slot, settings
        self._experiment, self._image, self._class_names = (
            experiment,
            image,
            experiment.card.classes,
        )
        self._plan = replace(
            create_base_plan(experiment),
            method=settings.method,
            norm=settings.norm,
            epsilon=settings.epsilon,
            steps=settings.steps,
        )
        self._defenses = select_defenses(get_cards(), experiment.model, experiment.sigma)
        is_linf = settings.norm == "linf"
        self._l2_per_epsilon = convert_linf_radius(1, image.pixels.size) if is_linf else 1
        self._frame_timer = FrameTimer(FRAME_SECONDS, delay=0)

    def render_results(self) -> None:
        """Run what is not cached, and render it."""
        run_key = (self._experiment, self._settings)
        self._is_stopped = st.session_state.get(_STOPPED_KEY) == run_key
        if not self._is_stopped:
            st.session_state[_STOPPED_KEY] = None
        with self._layout.answer.container(
            key="attack_status", horizontal=True, vertical_alignment="center", wrap=False
        ):
            self._progress_slot, button_slot = st.container(width="stretch").empty(), st.empty()
        button_slot.button(
            "Go on" if self._is_stopped else "Stop",
            on_click=st.session_state.__setitem__,
            args=[_STOPPED_KEY, None if self._is_stopped else run_key],
            type="tertiary",
            icon=":material/play_arrow:" if self._is_stopped else ":material/stop:",
        )
        self._progress_slot.html(markup.format_progress("Starting", 0))
        self._create_slots()
        try:
            self._context = load_attack_context(self._experiment, self._image, self._progress_slot)
            results = self._render_attacks()
            self._render_nearest_attacks(results)
        except _StoppedError:
            self._progress_slot.html(markup.format_note("Stopped before the end."))
            return
        except InputError:
            self._progress_slot.empty()
            button_slot.empty()
            raise
        self._progress_slot.html(markup.format_note(self._format_protocol()))
        button_slot.empty()

    def _create_slots(self) -> None:
        """Create a column for each defense, with a placeholder for its result."""
        self._slots, self._download_slots = {}, {}
        columns = self._layout.results.container(
            key="attack_columns", horizontal=True, gap="medium"
        )
        for defense in self._defenses:
            column = columns.container()
            title = f"{defense.title} at σ = {defense.sigma:g}" if defense.sigma else defense.title
            column.header(title)
            self._slots[defense], self._download_slots[defense] = column.empty(), column.empty()
            self._slots[defense].html(markup.format_placeholder("No result yet", 160))

    def _render_attacks(self) -> list[DefenseResult | SkippedDefense]:
        results = []
        try:
            for defense in self._defenses:
                results.append(self._attack_defense(defense, self._plan))
                self._render_result(results[-1], "attacked")
        except _StoppedError:
            stopped = markup.format_callout("Stopped before the attacks had finished.", kind="open")
            self._answer_slot.html(stopped)
            raise
        self._render_answer(results)
        return results

    def _render_answer(self, results: Sequence[DefenseResult | SkippedDefense]) -> None:
        certificate, plan, names = self._context.certificate, self._plan, self._class_names
        radius = certificate.radius / self._l2_per_epsilon
        callout = markup.format_callout(
            attack_messages.format_comparison_headline(results, plan, names, self._settings.target),
            attack_messages.format_guarantee(certificate, radius, plan.norm, names),
        )
        self._answer_slot.html(callout)

    def _render_result(self, result: DefenseResult | SkippedDefense, file_prefix: str) -> None:
        defense, x = result.defense, self._context.comparison.x
        text = attack_messages.format_defense_result(result, self._plan.norm, self._class_names)
        if isinstance(result, SkippedDefense):
            self._slots[defense].html(markup.format_note(text))
            return
        if self._image.true_label not in (None, result.original_label):
            text += " It was wrong before the attack."
        strip = attack_views.format_perturbation_strip(x, result.attack.image)
        self._slots[defense].html(strip + markup.format_note(text))
        with self._download_slots[defense]:
            name = f"{file_prefix}-{defense.title.lower().replace(' ', '-')}"
            attack_views.render_download_button(result.attack.image, name)

    def _render_nearest_attacks(self, results: list[DefenseResult | SkippedDefense]) -> None:
        context, config, norm = self._context, get_server_config(), self._plan.norm
        attacked = [result for result in results if isinstance(result, DefenseResult)]
        if not attacked:
            return
        search_plan = limit_search_plan(self._plan, config.max_votes, config.max_steps)
        smoothed, smoothed_attack = self._defenses[-1], None
        for result in attacked:
            if search_plan is None or not self._settings.should_search:
                break
            search_result = self._attack_defense(result.defense, search_plan)
            stronger = choose_stronger_result(result, search_result, self._settings.epsilon)
            if stronger is not result:
                results[self._defenses.index(result.defense)] = stronger
                self._render_result(stronger, "nearest")
                self._render_answer(results)
            if result.defense == smoothed and isinstance(search_result, DefenseResult):
                smoothed_attack = search_result.attack
        distances = {
            result.defense: context.comparison.get_nearest_distance(
                result.defense, result.original_label, norm, self._settings.target
            )
            for result in attacked
        }
        radii = {name: r / self._l2_per_epsilon for name, r in context.certificate.radii.items()}
        notes = [
            "A certificate is a floor under robustness, and an attack is a ceiling. Each attack "
            "bar is the smallest success among all your attacks on this image."
        ]
        if (target := self._settings.target) is not None:
            notes.append(f"Only attacks that reach “{self._class_names[target]}” count.")
        if smoothed in distances:
            radius, distance = max(radii.values()), distances[smoothed]
            notes.append(attack_messages.format_robustness_range(radius, distance))
        if search_plan is None:
            notes.append("This server’s limits are too low to search for smaller ones.")
        with self._layout.details:
            st.header(f"The floor and the ceiling, in {NORM_NAMES[norm]}")
            bars = attack_views.format_robustness_bounds(radii, distances)
            st.html(bars + markup.format_note(" ".join(notes)))
        if smoothed_attack and smoothed_attack.success:
            self._render_slice(smoothed_attack.image)

    def _render_slice(self, attacked: Tensor) -> None:
        context, experiment = self._context, self._experiment
        x, certificate = context.comparison.x, context.certificate
        n, distance = limit_slice_votes(get_server_config().max_votes), (attacked - x).norm()
        if (
            not n
            or not distance
            or certificate.label is None
            or resources.is_large(experiment.model)
        ):
            return

        def on_progress(fraction: float) -> None:
            self._update_progress(fraction, "Mapping the decision regions")

        sampler, extent = resources.get_model_sampler(experiment.model), float(distance)
        decision_slice = self._get_or_compute(
            ("slice", self._defenses[-1], extent),
            lambda: compute_decision_slice(
                sampler, x, attacked, experiment.sigma, extent, n=n, on_progress=on_progress
            ),
        )
        panels = {
            "Base": (decision_slice.base, 0.0),
            "Smoothed": (decision_slice.smoothed, certificate.radius),
        }
        with self._layout.details:
            for column, (name, (labels, radius)) in zip(st.columns(2), panels.items(), strict=True):
                figure = plot_decision_slice(
                    decision_slice, labels, self._class_names, certificate.label, radius, extent
                )
                with column:
                    st.header(f"{name} classifier, along an attack")
                    render_chart(figure, name, f"The {name.lower()} classifier's regions")
            st.html(
                markup.format_note(
                    f"Blue is “{self._class_names[certificate.label]}”, and orange any other "
                    f"class. The smoothed border comes from {n} votes a point, so it is "
                    "approximate."
                )
            )

    def _attack_defense(self, defense: Defense, plan: AttackPlan) -> DefenseResult | SkippedDefense:
        context, settings, is_search = self._context, self._settings, plan.epsilon is None
        with self._progress_slot:  # shows the progress of a download
            resources.get_model(defense.model)
        label, completed_steps = context.get_original_label(defense), 0
        task = "Seeking the nearest attack on" if is_search else "Attacking"

        def on_step(step: int, images: Tensor) -> None:
            nonlocal completed_steps
            completed_steps += 1
            fraction = completed_steps / (plan.steps * (ROUND_COUNT if is_search else 1))
            if self._update_progress(fraction, f"{task} {defense.title}") and not is_search:
                strip = attack_views.format_perturbation_strip(context.comparison.x, images[0])
                self._slots[defense].html(
                    strip + markup.format_note(f"Step {step} of {plan.steps}")
                )

        def run_attack() -> DefenseResult | SkippedDefense:
            self._update_progress(0, f"{task} {defense.title}")
            surrogate = settings.surrogate if METHODS[plan.method].uses_surrogate else None
            with resources.acquire_compute_slot():
                return context.comparison.attack_defense(
                    defense,
                    label,
                    plan,
                    target=settings.target,
                    surrogate=surrogate,
                    on_step=on_step,
                )

        key = (defense, label, replace(plan, sigma=defense.sigma), settings.target)
        result = self._get_or_compute(key, run_attack)
        return replace(result, defense=defense)  # a cached result may have another title

    def _get_or_compute(self, key: object, compute: Callable[[], Result]) -> Result:
        def compute_unless_stopped() -> Result:
            if self._is_stopped:
                raise _StoppedError
            return compute()

        return get_or_compute((self._context.image_hash, key), compute_unless_stopped)

    def _update_progress(self, fraction: float, text: str) -> bool:
        """Update the progress bar at most once per `FRAME_SECONDS`, and return whether it was."""
        if is_due := self._frame_timer.request_frame():
            self._progress_slot.html(markup.format_progress(text, fraction))
        return is_due

    def _format_protocol(self) -> str:
        plan = self._plan
        return (
            f"{self._context.describe_image()} Verdicts use up to {plan.n:,} votes "
            f"on noise that the attack has not seen, at {plan.confidence:.0%} confidence."
        )
