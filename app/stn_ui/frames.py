"""When a long computation may send the browser a frame of its progress."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import streamlit as st

from stn_ui import url_state

_JS = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
_VISITED_PAGES_KEY = "visited_pages"
_IS_MOUNTING = ContextVar("is_mounting", default=False)


def check_for_rerun() -> None:
    """End this script run if a control has moved. Streamlit checks on any session access."""
    st.session_state.get("results")


class FrameTimer:
    """Allows a frame after `delay` seconds, and then at most one in each `interval` seconds."""

    def __init__(self, interval: float, delay: float) -> None:
        self._interval, self._next_time = interval, time.monotonic() + delay
        self._has_started = False

    def request_frame(self) -> bool:
        """Return whether to render a frame now. This also calls `check_for_rerun`."""
        check_for_rerun()
        now = time.monotonic()
        if now < self._next_time or (self._has_started and _IS_MOUNTING.get()):
            return False
        self._has_started, self._next_time = True, now + self._interval
        return True


@contextmanager
def limit_frames_until_mounted() -> Iterator[None]:
    """In a page's first script run, allow each `FrameTimer` only one frame.

    Streamlit loads its widgets lazily, and React restarts mounting them after every update. So
    on a slow device, steady frames would leave the page without controls or styles. Once they
    are mounted, the browser requests a rerun, which has no limit.
    """
    visited_pages = st.session_state.setdefault(_VISITED_PAGES_KEY, set())
    is_first_run = url_state.get_current_page() not in visited_pages
    visited_pages.add(url_state.get_current_page())
    with st.container(key="mount_observer"):
        if is_first_run:
            st.components.v2.component("mount_observer", js=_JS)(on_mounted_change=lambda: None)
    token = _IS_MOUNTING.set(is_first_run)
    try:
        yield
    finally:
        _IS_MOUNTING.reset(token)
