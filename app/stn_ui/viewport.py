"""Sections that cost the server nothing until the visitor scrolls to them."""

from collections.abc import Callable
from pathlib import Path

import streamlit as st

from stn_core.errors import InputError
from stn_ui import markup

_JS = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
_KEY = "viewport"
_PLACEHOLDER_HEIGHT = 320


def get_visible_sections() -> list[str]:
    """Return the names of the sections that the browser last reported in its viewport."""
    return list(st.session_state.get(_KEY, {}).get("visible") or [])


@st.fragment
def observe_sections(render: Callable[[], None]) -> None:
    """Call `render`, and again whenever one of its sections enters or leaves the viewport."""
    with st.container(key="lazy_sections"):
        observer = st.components.v2.component("viewport_observer", js=_JS)
        observer(key=_KEY, data=get_visible_sections(), on_visible_change=lambda: None)
        render()


def render_section(name: str, render: Callable[[], None], *, is_lazy: bool = True) -> None:
    """Call `render` in a section, under `observe_sections`, and show its InputError in place.

    Args:
        name: The section's name. The style sheet reserves its height, so the page does not shift.
        render: Renders the section's content.
        is_lazy: Whether to show a placeholder instead while the section is out of the viewport.
    """
    with st.container(key=f"section_{name}"):
        try:
            if not is_lazy or name in get_visible_sections():
                render()
            else:
                st.html(markup.format_placeholder("Computed once in view…", _PLACEHOLDER_HEIGHT))
        except InputError as error:
            st.html(markup.format_error(str(error)))
