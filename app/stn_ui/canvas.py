"""A pad for drawing a digit."""

import base64
from collections.abc import Callable
from pathlib import Path

import streamlit as st

_HTML = """
<canvas width="224" height="224" role="img" aria-label="A pad for drawing a digit"></canvas>
<button type="button">Clear</button>
"""
_CSS = """
canvas { width: clamp(140px, 24vh, 224px); border-radius: 6px; touch-action: none;
  cursor: crosshair; outline: 1px solid var(--st-border-color); vertical-align: bottom; }
button { margin-left: 0.5rem; padding: 0.4rem 0.8rem; font: inherit; color: inherit;
  background: none; border: 1px solid var(--st-border-color); border-radius: 8px; cursor: pointer; }
"""
_JS = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


def render_drawing_pad(on_draw: Callable[[bytes | None], None]) -> None:
    """Render the pad. `on_draw` gets a PNG after each stroke, and None when it is cleared."""

    def report_drawing() -> None:
        # The component's own state is dropped when it leaves the page.
        data_url = st.session_state["drawing"] = st.session_state["pad"]["png"]
        on_draw(base64.b64decode(data_url.partition(",")[2]) if data_url else None)

    pad = st.components.v2.component("drawing_pad", html=_HTML, css=_CSS, js=_JS)
    pad(key="pad", data=st.session_state.get("drawing", ""), on_png_change=report_drawing)
