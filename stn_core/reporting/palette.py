"""One color per method on every page, extending Okabe and Ito's color-blind-safe palette."""

from itertools import cycle, islice, product

BLUE, ORANGE, GREEN = "#2B8CCB", "#E69F00", "#009E73"
PURPLE, VERMILION, SKY, GRAY = "#CC79A7", "#D55E00", "#56B4E9", "#8A8F98"
OLIVE, BROWN, INDIGO = "#A89B00", "#A0714F", "#7B5CC4"

BOUNDS = {"renyi": BLUE, "pixeldp": ORANGE, "cohen": GREEN}
RECIPES = {
    "stn": BLUE,
    "stability": BLUE,
    "gaussian": PURPLE,
    "consistency": VERMILION,
    "margin": INDIGO,
    "plain": GRAY,
    "trades": OLIVE,
    "madry": BROWN,
}
# For a bound or recipe that has no entry above.
DEFAULT_COLOR = "#D6336C"
# For a user's own records.
CUSTOM_COLORS = (SKY, "#CC6677", "#44AA99", "#9467BD")
# For one method at increasing σ, from light to dark.
SEQUENTIAL_COLORS = ("#44AA99", BLUE, INDIGO)
_BOUND_DASHES = {"renyi": "solid", "cohen": "dash", "pixeldp": "dot"}


def get_bound_color(bound: str) -> str:
    """Return the color of `bound`."""
    return BOUNDS.get(bound, DEFAULT_COLOR)


def get_line_style(recipe: str, bound: str) -> tuple[str, str]:
    """Return the color and Plotly dash style of a pretrained model's curve.

    PixelDP as a method is the PixelDP bound on a network trained with noise.
    """
    if recipe in ("gaussian", "stability") and bound == "pixeldp":
        return ORANGE, "solid"
    color = get_bound_color(bound) if recipe in ("stn", "stability") else RECIPES.get(recipe)
    return color or DEFAULT_COLOR, _BOUND_DASHES.get(bound, "dashdot")


def get_custom_line_style(index: int, bound: str) -> tuple[str, str]:
    """Return the color and Plotly dash style of the user's `index`-th set of records."""
    return CUSTOM_COLORS[index % len(CUSTOM_COLORS)], _BOUND_DASHES.get(bound, "solid")


def list_distinct_styles(count: int) -> list[tuple[str, str]]:
    """Return `count` pairs of color and Plotly dash style, for curves of unknown methods."""
    colors = (BLUE, ORANGE, GREEN, PURPLE, VERMILION, SKY, INDIGO, BROWN)
    styles = product(("solid", "dash", "dot", "dashdot"), colors)
    return [(color, dash) for dash, color in islice(cycle(styles), count)]


def to_rgba(color: str, opacity: float = 0.16) -> str:
    """Convert a `#RRGGBB` color to a CSS `rgba()` string with the given `opacity`."""
    red, green, blue = bytes.fromhex(color[1:])
    return f"rgba({red},{green},{blue},{opacity})"
