"""A chart that reports where it was clicked or tapped."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import streamlit as st

from stn_core.reporting.figures import Figure
from stn_ui.charts import render_chart

_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


def render_tappable_chart(
    figure: Figure, key: str, alt: str, on_tap: Callable[[float, float], None]
) -> None:
    """Render `figure`, and report clicks and taps anywhere in its plot area.

    Args:
        figure: A figure whose two axes are linear and have an explicit `range`.
        key: A key that is unique in the script run, of letters, digits and underscores.
        alt: A description for screen readers.
        on_tap: Called with the position in data coordinates, as a widget callback.
    """
    x_range, y_range = figure.layout.xaxis.range, figure.layout.yaxis.range

    def handle_tap() -> None:
        if position := st.session_state[f"{key}_listener"].get("tap"):
            x, y = np.interp(position[0], (0, 1), x_range), np.interp(position[1], (0, 1), y_range)
            on_tap(float(x), float(y))

    with st.container(key=f"{key}_tappable", gap=None):
        render_chart(figure, key, alt)
        listener = st.components.v2.component("tap_listener", js=_SCRIPT)
        data = {"selector": f".st-key-{key}_tappable"}
        listener(key=f"{key}_listener", data=data, on_tap_change=handle_tap)
