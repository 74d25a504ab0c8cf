"""HTML fragments. All text is escaped here, so a file or class name stays text.

They render in a fraction of a chart's time, so everything that streams is made of them.
"""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

from numpy.typing import ArrayLike

from stn_core.data.images import to_png


@dataclass(frozen=True)
class Bar:
    """A row of a bar chart. `fraction` and the tick at `limit` are relative to the full width."""

    name: str
    fraction: float
    text: str
    color: str
    limit: float | None = None


@dataclass(frozen=True)
class Tile:
    """A CHW image with a caption, which is bold if `marked`."""

    image: ArrayLike
    caption: str
    alt: str
    marked: bool = False


def format_callout(lead: str, *more: str, kind: str = "") -> str:
    """Format a page's answer: `lead` in bold, then `more`. `kind` "open" marks a non-answer."""
    body = f"<p>{escape(' '.join(more))}</p>" if more else ""
    return (
        f'<div class="stn-callout {kind}" role="status">'
        f'<p class="lead">{escape(lead)}</p>{body}</div>'
    )


def format_error(text: str) -> str:
    """Format an error message."""
    return f'<div class="stn-callout problem" role="alert"><p>{escape(text)}</p></div>'


def format_note(text: str, kind: str = "") -> str:
    """Format a line of small text. `kind` is a further CSS class."""
    return f'<p class="stn-note {kind}">{escape(text)}</p>'


def format_subheading(title: str, text: str) -> str:
    """Format a bold line and a plain one. Unlike `st.subheader`, it does not parse Markdown."""
    return f'<p class="stn-subheading"><b>{escape(title)}</b><br>{escape(text)}</p>'


def format_progress(text: str, fraction: float | None) -> str:
    """Format a progress bar, or its text alone if `fraction` is None.

    While one is in `Layout.answer`, the style sheet hides the results of the previous run.
    """
    bar = "" if fraction is None else f'<progress value="{fraction:.3f}"></progress>'
    return f'<div class="stn-progress">{format_note(text, "stn-status")}{bar}</div>'


def format_placeholder(text: str, height: int) -> str:
    """Format a box of `height` pixels that stands in for a chart."""
    return f'<div class="stn-placeholder" style="height:{height}px">{format_note(text)}</div>'


def to_data_url(content: bytes, media_type: str = "image/png") -> str:
    """Encode a file as a data URL."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def format_image_strip(tiles: Iterable[Tile], side: int = 96, *, kind: str = "") -> str:
    """Format images of `side` pixels in a row. `kind` "single" scales them to fit one row."""
    figures = "".join(
        f'<figure class="{"marked" * tile.marked}">'
        f'<img src="{to_data_url(to_png(tile.image))}" alt="{escape(tile.alt)}">'
        f"<figcaption>{escape(tile.caption)}</figcaption></figure>"
        for tile in tiles
    )
    return f'<div class="stn-strip {kind}" style="--side: {side}px">{figures}</div>'


def format_bars(title: str, rows: Iterable[Bar], *, kind: str = "") -> str:
    """Format a horizontal bar chart as a table, whose accessible name is `title`."""
    return (
        f'<table class="stn-bars {kind}" aria-label="{escape(title)}">'
        f"{''.join(map(_format_bar, rows))}</table>"
    )


def _format_bar(bar: Bar) -> str:
    tick = "" if bar.limit is None else f'<div class="limit" style="left:{bar.limit:.2%}"></div>'
    return (
        f'<tr><th scope="row">{escape(bar.name)}</th><td><div class="track">'
        f'<div class="fill" style="width:{bar.fraction:.2%};background:{bar.color}"></div>'
        f"{tick}</div></td><td>{escape(bar.text)}</td></tr>"
    )
