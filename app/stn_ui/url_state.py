"""The URL's query parameters as the single source of truth for a visitor's settings.

Widgets are views of these parameters. Each `update_parameters` call pushes one browser history
entry, so Back, Forward and Reload need no other code. Readers never raise: a missing or invalid
value gives the default.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import streamlit as st

Option = TypeVar("Option")
Default = TypeVar("Default")

_LATEST_KEY = "latest_parameters"
_PAGE_KEY = "current_page"
_BY_PAGE_KEY = "parameters_by_page"


def start_page(page: str) -> None:
    """Record that a script run of `page` has begun. Call it once, after the widget callbacks."""
    st.session_state[_PAGE_KEY] = page
    _store_parameters(st.query_params.to_dict())


def get_current_page() -> str:
    """Return the name of the page that is being rendered, such as "explore"."""
    return str(st.session_state.get(_PAGE_KEY, "explore"))


def get_page_parameters(page: str) -> dict[str, str]:
    """Return the parameters with which this visitor last saw `page`."""
    return dict(st.session_state.get(_BY_PAGE_KEY, {}).get(page, {}))


def get_latest_parameters() -> dict[str, str]:
    """Return the parameters that were last read or written.

    A callback must start from these: its request may have left the browser before the previous
    update arrived there, and then carries an outdated query string.
    """
    return dict(st.session_state.get(_LATEST_KEY, {}))


def update_parameters(changes: Mapping[str, object]) -> None:
    """Apply `changes` to the URL as one history entry. A value of None removes its parameter."""
    parameters = format_parameters(get_latest_parameters() | dict(changes))
    _store_parameters(parameters)
    if parameters != st.query_params.to_dict():
        st.query_params.from_dict(parameters)


def _store_parameters(parameters: dict[str, str]) -> None:
    st.session_state[_LATEST_KEY] = parameters
    st.session_state.setdefault(_BY_PAGE_KEY, {})[get_current_page()] = parameters


def format_parameters(values: Mapping[str, object]) -> dict[str, str]:
    """Format each of `values` for a URL, omitting those that are None."""
    return {name: format_value(value) for name, value in values.items() if value is not None}


def format_value(value: object) -> str:
    """Format `value` for a URL. A list or tuple becomes comma-separated."""
    if isinstance(value, list | tuple):
        return ",".join(format_value(item) for item in value)
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_number(text: str | None, low: float, high: float, default: Default) -> float | Default:
    """Parse a number in [`low`, `high`], an integer if `low` is one, or return `default`."""
    try:
        value = (int if isinstance(low, int) else float)(text or "")
    except ValueError:
        return default
    return value if low <= value <= high else default


def parse_choice(
    text: str | None,
    options: Sequence[Option],
    default: Default,
    format_label: Callable[[Option], str] = str,
) -> Option | Default:
    """Return the option whose value or label is `text`, preferring an exact match of case."""
    if text is None:
        return default
    for option in options:
        if format_value(option) == text:
            return option
    for option in options:
        if text.casefold() in (format_value(option).casefold(), format_label(option).casefold()):
            return option
    return default


def read_text(name: str) -> str | None:
    """Return the raw value of parameter `name`, or None if the URL has none."""
    return get_latest_parameters().get(name)


def read_number(name: str, low: float, high: float, default: Default) -> float | Default:
    """Return parameter `name` as by `parse_number`."""
    return parse_number(read_text(name), low, high, default)


def read_choice(name: str, options: Sequence[Option], default: Default) -> Option | Default:
    """Return parameter `name` as by `parse_choice`."""
    return parse_choice(read_text(name), options, default)
