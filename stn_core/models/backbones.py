"""The vision transformers that a card's `base` can name."""

from dataclasses import dataclass

from stn_core.errors import check_choice


@dataclass(frozen=True)
class BackboneSpec:
    """A timm vision transformer with 12 blocks, 16-pixel patches and a 224-pixel input.

    Attributes:
        revision: The hub commit to download. It is pinned here so that it applies to every card.
        num_heads: The number of attention heads.
        mean: The input normalization's mean per channel.
        std: The input normalization's standard deviation per channel.
    """

    revision: str
    num_heads: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


_BACKBONES = {
    "deit_small_patch16_224.fb_in1k": BackboneSpec(
        revision="91327a9c99f98fe6b524cd4d397b7226b80e1365",
        num_heads=6,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    ),
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": BackboneSpec(
        revision="063c6c38a5d8510b2e57df480445e94b231dad2c",
        num_heads=12,
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
    ),
}


def get_backbone_spec(name: str) -> BackboneSpec:
    """Look up a backbone by its timm name, or raise InputError."""
    check_choice("backbone", name, _BACKBONES)
    return _BACKBONES[name]
