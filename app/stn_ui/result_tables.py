"""Small HTML tables for Choose σ and Compare. All text is escaped."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import streamlit as st


@dataclass(frozen=True)
class Link:
    """A table cell that opens `url` in a new tab."""

    text: str
    url: str


Cell = str | Link


def load_stylesheet() -> None:
    """Add the styles of these tables to the page."""
    st.html(Path(__file__).with_suffix(".css"))


def format_result_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Return a table whose first column names each row. `title` is for screen readers."""
    head = "".join(f'<th scope="col">{escape(text)}</th>' for text in header)
    body = "".join(
        f'<tr><th scope="row">{_format_cell(name)}</th>'
        f"{''.join(f'<td>{_format_cell(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in rows
    )
    return (
        f'<table class="stn-results" aria-label="{escape(title)}">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, Link):
        return f'<a href="{escape(cell.url)}" target="_blank">{escape(cell.text)}</a>'
    return escape(cell)


def format_definition_list(items: Mapping[str, str]) -> str:
    """Return a list of terms, each beside its text."""
    entries = (f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in items.items())
    return f'<dl class="stn-definitions">{"".join(entries)}</dl>'
