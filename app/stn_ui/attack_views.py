"""HTML and downloads that show an attack's result."""

import io
from collections.abc import Mapping

import numpy as np
import streamlit as st
from torch import Tensor

from stn_core.attacks.defenses import Defense
from stn_core.certificates.radii import BOUND_NAMES
from stn_core.reporting import palette
from stn_core.reporting.messages import format_radius
from stn_ui import markup, resources
from stn_ui.markup import Bar, Tile

_TILE_SIZE = 104


def format_perturbation_strip(original: Tensor, attacked: Tensor) -> str:
    """Return HTML that shows `original`, the amplified perturbation, and `attacked`."""
    perturbation = (attacked - original).numpy()
    gain = 0.5 / (float(np.abs(perturbation).max()) or 0.5)
    gain_text = f"{gain:.2g}" if gain < 10 else f"{gain:,.0f}"
    tiles = [
        Tile(original.numpy(), "original", "The original image"),
        Tile(
            0.5 + gain * perturbation, f"change ×{gain_text}", "The change, amplified around grey"
        ),
        Tile(attacked.numpy(), "result", "The attacked image"),
    ]
    return markup.format_image_strip(tiles, _TILE_SIZE)


def render_download_button(image: Tensor, name: str) -> None:
    """Render a button that saves `image` losslessly as `name`.npy."""

    def encode_npy() -> bytes:
        file = io.BytesIO()
        np.save(file, image.numpy())
        return file.getvalue()

    st.download_button(
        "Download the result (.npy)",
        encode_npy,
        f"{name}.npy",
        key=f"download_{name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def format_robustness_bounds(
    certified_radii: Mapping[str, float], attack_distances: Mapping[Defense, float | None]
) -> str:
    """Return HTML bars for each bound's radius and each defense's nearest attack, if any."""
    values = [*certified_radii.values(), *filter(None, attack_distances.values()), 1e-9]
    scale = 1 / (1.02 * max(values))
    bars = [
        Bar(
            f"Certified: {BOUND_NAMES[bound]}",
            scale * r,
            format_radius(r),
            palette.get_bound_color(bound),
        )
        for bound, r in certified_radii.items()
    ]
    for defense, distance in attack_distances.items():
        recipe = resources.get_card(defense.model).recipe
        color = palette.to_rgba(palette.RECIPES.get(recipe, palette.SKY), 0.5)
        name = f"Attack on {defense.title}"
        if distance is None:
            bars.append(Bar(name, 0, "none", color))
        else:
            bars.append(Bar(name, scale * distance, f"{distance:.3g}", color, scale * distance))
    return markup.format_bars("Certified radii and the nearest attacks", bars, kind="wide")
