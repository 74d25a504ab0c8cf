"""The Attack page's manual mode: the visitor paints, and the classifiers answer each stroke."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from stn_core.attacks.comparison import SkippedDefense
from stn_core.attacks.defenses import Defense, select_manual_defenses
from stn_core.attacks.manual import (
    FIXED_POINT_SCALE,
    EditPrediction,
    apply_encoded_perturbation,
    encode_fixed_point,
    predict_edit,
)
from stn_core.data.base import hash_pixels
from stn_core.errors import InputError
from stn_core.reporting.attack_messages import format_edit_summary, format_guarantee
from stn_core.reporting.messages import format_radius
from stn_ui import attack_views, controls, markup, resources
from stn_ui.attack_context import AttackContext, create_base_plan, load_attack_context
from stn_ui.attack_settings import get_cards, get_default_epsilon, list_methods
from stn_ui.experiment import Experiment
from stn_ui.frames import check_for_rerun
from stn_ui.picker import SelectedImage
from stn_ui.session_cache import get_or_compute

# A visitor makes many predictions, so each needs a low failure rate.
_PREDICTION_CONFIDENCE = 0.999
_LARGE_MODEL_BRUSH_STEPS = 3
_OUTCOME_TEXTS = {"fooled": "fooled", "not_fooled": "unchanged", "abstains": "too close to call"}


def render_manual_attack(
    layout: controls.Layout,
    answer_slot: DeltaGenerator,
    experiment: Experiment,
    image: SelectedImage,
) -> None:
    """Certify `image`, state the challenge in `answer_slot`, and render the canvas."""
    note_slot = layout.answer.empty()
    context = load_attack_context(experiment, image, note_slot)
    certificate = context.certificate
    guarantee = format_guarantee(certificate, certificate.radius, "l2", experiment.card.classes)
    if certificate.label is None:
        answer_slot.html(
            markup.format_callout("There is no radius to test.", guarantee, kind="open")
        )
    else:
        answer_slot.html(markup.format_callout("Paint on the image to fool it.", guarantee))
    defenses = select_manual_defenses(get_cards(), experiment.model, experiment.sigma)
    with note_slot:
        original_labels = {defense: context.get_original_label(defense) for defense in defenses}
    note_slot.html(markup.format_note(context.describe_image()))
    with layout.results:
        _render_canvas(context, original_labels)


@cache
def _read_component_sources() -> dict[str, Any]:
    path = Path(__file__).with_name("paint_canvas")
    return {kind: path.with_suffix(f".{kind}").read_text("utf-8") for kind in ("html", "css", "js")}


@st.fragment
def _render_canvas(context: AttackContext, original_labels: Mapping[Defense, int | None]) -> None:
    """Answer the canvas's latest request, which holds a revision, a perturbation and a brush."""
    experiment, x, radius = context.experiment, context.comparison.x, context.certificate.radius
    key, defenses = f"paint_{context.image_hash}", list(original_labels)
    request = st.session_state.get(key, {}).get("request")
    request = request if isinstance(request, dict) else {}
    encoded = request.get("perturbation")
    try:
        edited = apply_encoded_perturbation(x, encoded) if encoded else x
    except InputError as error:  # the entry script does not handle a fragment's errors
        st.html(markup.format_error(str(error)))
        return
    plan = replace(create_base_plan(experiment), confidence=_PREDICTION_CONFIDENCE)
    predictions = get_or_compute(
        ("edit", context.image_hash, hash_pixels(edited.numpy()), plan, *original_labels.items()),
        lambda: predict_edit(context.comparison, edited, original_labels, plan),
    )
    distance, class_names = float((edited - x).norm()), experiment.card.classes
    brush_targets = {"baseline": defenses[0], "smoothed": defenses[-1]}
    brush = str(request.get("brush"))
    nearest = None
    if (label := context.certificate.label) is not None:
        nearest = context.comparison.get_nearest_distance(defenses[-1], label, "l2")
    data = {
        "shape": list(x.shape),
        "fixedPointScale": FIXED_POINT_SCALE,
        "image": encode_fixed_point(x),
        "isDigit": experiment.card.style == "digit",
        "predictsDuringStroke": not resources.is_large(experiment.model),
        "radius": radius,
        "radiusText": format_radius(radius),
        "meterUnit": radius or get_default_epsilon(experiment.card, "l2"),
        "nearestDistance": nearest,
        "brushTitles": {name: defense.title for name, defense in brush_targets.items()},
        "revision": str(request.get("revision", "")),
        "predictions": [_describe_prediction(each, class_names) for each in predictions],
        "summary": format_edit_summary(predictions, distance, radius, class_names),
    }
    if brush in brush_targets:
        data["attackBrush"] = {"name": brush} | _get_attack_brush(context, brush_targets[brush])
    canvas = st.components.v2.component("paint_canvas", **_read_component_sources())
    canvas(key=key, data=data, on_request_change=lambda: None)
    attack_views.render_download_button(edited, "painted")


def _describe_prediction(
    prediction: EditPrediction, class_names: tuple[str, ...]
) -> dict[str, str]:
    detail = "without noise"
    if vote_count := sum(prediction.counts):
        detail = f"{max(prediction.counts):,} of {vote_count:,} votes"
    return {
        "title": prediction.defense.title,
        "label": "abstains" if prediction.label is None else class_names[prediction.label],
        "outcome": prediction.outcome or "",
        "outcomeText": _OUTCOME_TEXTS.get(prediction.outcome or "", ""),
        "detail": detail,
    }


def _get_attack_brush(context: AttackContext, defense: Defense) -> dict[str, str]:
    """Return the encoded perturbation of an attack on `defense`, or why there is none."""
    experiment, label = context.experiment, context.get_original_label(defense)
    epsilon = context.certificate.radius or get_default_epsilon(experiment.card, "l2")
    plan = replace(
        create_base_plan(experiment),
        method=list_methods(experiment.model)[0],
        # The smoothed classifier's boundary lies beyond the certified radius.
        epsilon=2 * epsilon if defense.sigma else epsilon,
    )
    if resources.is_large(experiment.model):
        plan = replace(plan, steps=min(plan.steps, _LARGE_MODEL_BRUSH_STEPS))

    def compute_brush() -> dict[str, str]:
        with resources.acquire_compute_slot():
            result = context.comparison.attack_defense(
                defense, label, plan, on_step=lambda *_: check_for_rerun()
            )
        if isinstance(result, SkippedDefense):
            return {"error": result.message or "It abstains already, so this brush is empty."}
        return {"perturbation": encode_fixed_point(result.attack.image - context.comparison.x)}

    return get_or_compute(("brush", context.image_hash, defense, label, plan), compute_brush)
