"""A slider that reruns its fragment during a drag. Streamlit's own reports only on release."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import streamlit as st

from stn_ui import url_state

Number = TypeVar("Number", int, float)

_HTML = '<label><span></span><data aria-hidden="true"></data><input type="range"></label>'
_CSS = """
label { display: block; font-size: 0.875rem; }
data { float: right; font-weight: 600; font-variant-numeric: tabular-nums; }
input { display: block; width: 100%; height: 2rem; margin: 0; }
input { accent-color: var(--st-primary-color); cursor: pointer; }
"""
_JS = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


def make_steps(low: float, high: float, step: float) -> list[float]:
    """Return the multiples of `step` from `low` to `high` inclusive, free of rounding error."""
    return [round(index * step, 10) for index in range(round(low / step), round(high / step) + 1)]


def render_live_slider(
    label: str,
    options: Sequence[Number],
    name: str,
    default: Number,
    format_value: Callable[[Number], str] = "{:g}".format,
) -> Number:
    """Render a slider over `options`. A whole drag adds one entry to the browser's history.

    Args:
        label: The slider's label.
        options: Its values, in ascending order.
        name: The URL parameter that stores the value on release.
        default: The value if the parameter is missing or invalid.
        format_value: Formats a value for display.

    Returns:
        The option nearest to the dragged or stored value. It is the one that the slider shows.
    """
    key = f"live_{name}"

    def get_position() -> dict[str, float]:
        return dict((st.session_state.get(key) or {}).get("position") or {})

    def store_released_value() -> None:
        if (position := get_position()) and not position["dragging"]:
            url_state.update_parameters({name: position["value"]})

    position = get_position()
    text = str(position["value"]) if position.get("dragging") else url_state.read_text(name)
    requested = url_state.parse_number(text, -1e9, 1e9, default)
    value = min(options, key=lambda option: abs(option - requested))
    data = {
        "label": label,
        "options": list(options),
        "texts": [format_value(option) for option in options],
        "index": options.index(value),
        "acknowledged": position.get("sequence"),
    }
    component = st.components.v2.component("live_slider", html=_HTML, css=_CSS, js=_JS)
    component(key=key, data=data, on_position_change=store_released_value)
    return value
