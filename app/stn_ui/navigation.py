"""Links between pages. Streamlit's own navigation would drop the experiment from the URL."""

import json
from contextlib import nullcontext
from urllib.parse import urlencode

import streamlit as st

from stn_ui import url_state
from stn_ui.experiment import PARAMETERS, derive_experiment, get_experiment

PAGE_TITLES = {
    "explore": "Explore",
    "choose": "Choose σ",
    "compare": "Compare",
    "attack": "Attack",
    "learn": "Learn",
}
# Assigning to `st.query_params` would add a history entry, on which Back appears to do nothing.
_REPLACE_URL_SCRIPT = """<script>
if (String(new URLSearchParams(location.search)) === String(new URLSearchParams({old})))
  history.replaceState(history.state, "", "?" + {new});
</script>"""


def _get_script_path(page: str) -> str:
    return f"views/{page}.py"


def render_navigation() -> st.Page:
    """Return the page that the URL names, after rendering the navigation bar."""
    pages = [
        st.Page(_get_script_path(name), title=title, default=name == "explore")
        for name, title in PAGE_TITLES.items()
    ]
    page = st.navigation(pages, position="hidden")
    url_state.start_page(page.url_path or "explore")
    with st.container(key="navigation", horizontal=True, gap=None):
        for name, title in PAGE_TITLES.items():
            is_current = name == url_state.get_current_page()
            with st.container(key="tab_current", width="content") if is_current else nullcontext():
                render_page_link(name, title)
        _normalize_url()
    return page


def render_page_link(page: str, label: str, **changes: object) -> None:
    """Render a link to `page` that carries the experiment and that page's last settings.

    Args:
        page: A key of `PAGE_TITLES`.
        label: The link's text, as Markdown.
        **changes: URL parameters to override, of the experiment or of `page`.
    """
    shared = {name: value for name, value in changes.items() if name in PARAMETERS}
    own = url_state.get_page_parameters(page) | changes
    parameters = derive_experiment(shared, page).to_parameters()
    parameters |= {name: value for name, value in own.items() if name not in PARAMETERS}
    st.page_link(
        _get_script_path(page), label=label, query_params=url_state.format_parameters(parameters)
    )


def _normalize_url() -> None:
    """Show the whole experiment in the address bar, if the URL has only a part of it."""
    old = url_state.get_latest_parameters()
    new = url_state.format_parameters(old | get_experiment().to_parameters())
    if new != old:
        queries = {"old": json.dumps(urlencode(old)), "new": json.dumps(urlencode(new))}
        st.html(_REPLACE_URL_SCRIPT.format(**queries), unsafe_allow_javascript=True)
