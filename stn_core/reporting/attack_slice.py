"""The figure of a decision slice."""

from collections.abc import Sequence
from html import escape

import numpy as np
from numpy.typing import NDArray

from stn_core.attacks.decision_slice import DecisionSlice
from stn_core.reporting import palette
from stn_core.reporting.figures import (
    Figure,
    build_figure,
    make_axis,
    make_circle_trace,
    make_marker_trace,
    make_region_trace,
)


def plot_decision_slice(
    decision_slice: DecisionSlice,
    labels: NDArray[np.int64],
    class_names: Sequence[str],
    original_label: int,
    certified_radius: float,
    attack_distance: float,
) -> Figure:
    """Plot one classifier's decision regions around an image.

    Args:
        decision_slice: The grid.
        labels: Its `base` or `smoothed` labels.
        class_names: The name of each class.
        original_label: The class to draw in blue. All others are orange.
        certified_radius: The ℓ2 radius to draw as a circle; 0 for none.
        attack_distance: The ℓ2 distance at which to mark the attack.

    Returns:
        The figure.
    """
    along, across = decision_slice.along, decision_slice.across
    hover_texts = [[escape(class_names[label]) for label in row] for row in labels]
    is_other_class = labels != original_label
    traces = [
        make_region_trace(along, across, is_other_class, text=hover_texts, hoverinfo="text"),
        make_marker_trace("Image", [0], [0], palette.BLUE),
        make_marker_trace("Attack", [attack_distance], [0], palette.VERMILION, "x"),
    ]
    if certified_radius:
        traces.append(make_circle_trace("Certified", (0, 0), certified_radius, palette.GREEN))
    x_axis = make_axis(
        "ℓ₂ distance towards the attack", range=along[[0, -1]].tolist(), constrain="domain"
    )
    y_axis = make_axis(
        "ℓ₂ distance across", range=across[[0, -1]].tolist(), scaleanchor="x", constrain="domain"
    )
    return build_figure(traces, x_axis, y_axis, 320)
