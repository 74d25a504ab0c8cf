"""The page layout, and widgets for a page's own settings, each bound to one URL parameter.

In every function, `name` is the URL parameter and further keywords go to the Streamlit widget.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from stn_ui import url_state

Option = TypeVar("Option")
Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Layout:
    """The containers of a page with controls.

    Attributes:
        controls: Top of the left column.
        sliders: Below `controls`. On a phone it is pinned to the bottom of the screen, so it
            holds at most two widgets.
        more: Bottom of the left column.
        answer: Top of the right column, and first on a phone.
        results: Below `answer`, and second on a phone.
        details: Below `results`. On a phone it follows the controls.
    """

    controls: DeltaGenerator
    sliders: DeltaGenerator
    more: DeltaGenerator
    answer: DeltaGenerator
    results: DeltaGenerator
    details: DeltaGenerator


def create_layout() -> Layout:
    """Create the two-column layout. Call it at most once per script run."""
    layout = st.container(key="layout")
    side, main = layout.container(key="layout_side"), layout.container(key="layout_main")
    return Layout(
        *(side.container(key=f"layout_{name}") for name in ("controls", "sliders", "more")),
        *(main.container(key=f"layout_{name}") for name in ("answer", "results", "details")),
    )


def bind_widget(name: str, value: object, on_change: Callable[[Any], None]) -> dict[str, Any]:
    """Return the keywords that make a widget show `value` and report the visitor's changes.

    The widget must also get `value` as its default, which it shows when it is first mounted.
    """
    key = f"widget_{name}"
    # An unconditional assignment would reset a slider that the visitor is still moving.
    if key in st.session_state and st.session_state[key] != value:
        st.session_state[key] = value
    return {"key": key, "on_change": lambda: on_change(st.session_state[key])}


def _bind_parameter(name: str, value: object) -> dict[str, Any]:
    return bind_widget(name, value, lambda changed: url_state.update_parameters({name: changed}))


def _read_option(
    name: str, options: Sequence[Option], default: Option | None, keywords: dict[str, Any]
) -> Option:
    fallback = next((option for option in options if option == default), options[0])
    format_label = keywords.get("format_func", str)
    return url_state.parse_choice(url_state.read_text(name), options, fallback, format_label)


def select_option(
    label: str, options: Sequence[Option], name: str, default: Option | None = None, **keywords: Any
) -> Option:
    """Render a segmented control and return its option. The default is the first, unless given."""
    value = _read_option(name, options, default, keywords)
    binding = _bind_parameter(name, value)
    st.segmented_control(label, options, default=value, required=True, **binding, **keywords)
    return value


def select_from_list(
    label: str, options: Sequence[Option], name: str, default: Option | None = None, **keywords: Any
) -> Option:
    """Like `select_option`, with a drop-down list. None may be the default option."""
    value = _read_option(name, options, default, keywords)
    st.selectbox(label, options, options.index(value), **_bind_parameter(name, value), **keywords)
    return value


def select_step(
    label: str, options: Sequence[Option], name: str, default: Option | None = None, **keywords: Any
) -> Option:
    """Like `select_option`, with a slider, which is omitted if there is only one option."""
    value = _read_option(name, options, default, keywords)
    if len(options) > 1:
        st.select_slider(label, options, value, **_bind_parameter(name, value), **keywords)
    return value


def select_many(
    label: str, options: Sequence[Option], name: str, default: Sequence[Option], **keywords: Any
) -> list[Option]:
    """Render a multiselect. A parameter that names only unknown options gives `default`."""
    text = url_state.read_text(name)
    values = [option for option in options if f",{url_state.format_value(option)}," in f",{text},"]
    values.sort(key=lambda option: f",{text},".index(f",{url_state.format_value(option)},"))
    if text is None or (text and not values):
        values = list(default)
    st.multiselect(label, options, values, **_bind_parameter(name, values), **keywords)
    return values


def select_number(
    label: str, name: str, low: Number, high: Number, default: Number, step: Number, **keywords: Any
) -> Number:
    """Render a slider from `low` to `high` and return its value, of the type of `low`."""
    value = type(low)(url_state.read_number(name, low, high, default))
    st.slider(label, low, high, value, step, **_bind_parameter(name, value), **keywords)
    return value


@overload
def enter_number(
    label: str, name: str, low: Number, high: Number, default: Number, step: Number, **keywords: Any
) -> Number: ...
@overload
def enter_number(
    label: str, name: str, low: Number, high: Number, default: None, step: Number, **keywords: Any
) -> Number | None: ...
def enter_number(
    label: str, name: str, low: Any, high: Any, default: Any, step: Any, **keywords: Any
) -> Any:
    """Like `select_number`, with a number field, which can be cleared if `default` is None."""
    value = url_state.read_number(name, low, high, default)
    binding = _bind_parameter(name, value)
    if default is None:  # only a field whose default is None can be cleared
        st.session_state[binding["key"]] = value
    st.number_input(
        label, low, high, None if default is None else value, step, **binding, **keywords
    )
    return value


def select_flag(label: str, name: str, default: bool = False, **keywords: Any) -> bool:
    """Render a toggle and return whether it is on."""
    value = url_state.read_choice(name, (False, True), default)
    st.toggle(label, value, **_bind_parameter(name, value), **keywords)
    return value
