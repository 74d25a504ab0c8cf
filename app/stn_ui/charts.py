"""Render a Plotly figure on a page."""

import time

import streamlit as st

from stn_core.reporting.figures import Figure

CONFIG = {"displayModeBar": False}
_PAINT_SECONDS = 0.12


def render_chart(chart: Figure, key: str, alt: str) -> None:
    """Render `chart` without a toolbar. `key` must be unique in a script run."""
    st.plotly_chart(chart, key=key, config=CONFIG, alt=alt)


def wait_for_paint() -> None:
    """Let the browser paint the answer, which would otherwise share a frame with slow charts."""
    time.sleep(_PAINT_SECONDS)
