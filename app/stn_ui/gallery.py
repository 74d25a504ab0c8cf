"""The sample images that ship with the app. A test image is named INDEX-CLASS."""

from functools import cache

from stn_core.data.base import Pixels, Shape
from stn_core.data.images import read_pixels, to_png
from stn_core.models.card import Card, ResizeConfig, Style
from stn_core.paths import PRETRAINED
from stn_ui import markup

# The default image of each album. Its votes are split but clear at the default settings.
OPENING_IMAGES = {"cifar10": "12-dog", "mnist": "08-5", "photos": "photo-cat"}
_THUMBNAIL_SHAPE = (3, 64, 64)


def get_album(card: Card) -> str:
    """Return the name of the album whose images suit the model's input."""
    if card.is_high_resolution:
        return "photos"
    return "mnist" if card.input_shape[0] == 1 else "cifar10"


@cache
def read_album(album: str) -> dict[str, bytes]:
    """Return the content of each image file of `album`, by image name."""
    paths = sorted((PRETRAINED / "gallery" / album).iterdir())
    return {path.stem: path.read_bytes() for path in paths}


@cache
def format_thumbnail(album: str, name: str) -> str:
    """Return Markdown for a thumbnail, to be used as a button's label."""
    png = read_album(album)[name]
    if album == "photos":
        png = to_png(read_pixels(png, _THUMBNAIL_SHAPE, "photo"))
    return f"![{name}]({markup.to_data_url(png)})"


def read_gallery_pixels(card: Card, name: str) -> Pixels:
    """Return the gallery image `name` as the model's input."""
    return _read_pixels(get_album(card), name, card.input_shape, card.style, card.resize)


@cache
def _read_pixels(
    album: str, name: str, shape: Shape, style: Style, resize: ResizeConfig | None
) -> Pixels:
    return read_pixels(read_album(album)[name], shape, style, resize)
