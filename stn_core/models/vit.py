"""A vision transformer (Dosovitskiy et al. 2021) that loads timm's weights.

It computes what timm's `VisionTransformer` does. Importing timm takes as long as importing torch,
which would delay the first certificate of every photo.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_NORM_EPSILON = 1e-6


class Attention(nn.Module):
    """Multi-head self-attention."""

    def __init__(self, embed_dim: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads, self.scale = num_heads, (embed_dim // num_heads) ** -0.5
        self.qkv, self.proj = nn.Linear(embed_dim, 3 * embed_dim), nn.Linear(embed_dim, embed_dim)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(tokens).unflatten(-1, (3, self.num_heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        if tokens.is_cuda:
            attended = F.scaled_dot_product_attention(query, key, value)
        else:  # the fused kernel is slower on a CPU
            attended = ((query * self.scale) @ key.transpose(-2, -1)).softmax(-1) @ value
        projected: Tensor = self.proj(attended.transpose(1, 2).flatten(2))
        return projected


class Block(nn.Module):
    """The layers of one pre-norm transformer block. The caller adds the residuals."""

    def __init__(self, embed_dim: int, num_heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(embed_dim, _NORM_EPSILON)
        self.attn = Attention(embed_dim, num_heads)
        self.norm2 = nn.LayerNorm(embed_dim, _NORM_EPSILON)
        self.mlp = nn.Sequential()
        self.mlp.add_module("fc1", nn.Linear(embed_dim, 4 * embed_dim))
        self.mlp.add_module("act", nn.GELU())
        self.mlp.add_module("fc2", nn.Linear(4 * embed_dim, embed_dim))


class VisionTransformer(nn.Module):
    """The layers of a frozen transformer, which `NoiseAdaptedViT` runs.

    Args:
        weights: A timm state dict, which determines the layer sizes. Its tensors are not copied.
        num_heads: The number of attention heads.
        image_size: The input size that the position embedding is resampled to.
    """

    def __init__(self, weights: dict[str, Tensor], num_heads: int, image_size: int) -> None:
        super().__init__()
        self.embed_dim, channels, patch_size, _ = weights["patch_embed.proj.weight"].shape
        depth = sum(key.endswith("attn.qkv.weight") for key in weights)
        positions = _resample_positions(weights["pos_embed"], image_size // patch_size)
        self.cls_token, self.pos_embed = nn.Parameter(weights["cls_token"]), nn.Parameter(positions)
        with torch.device("meta"):  # skips the random initialization
            projection = nn.Conv2d(channels, self.embed_dim, patch_size, patch_size)
            self.patch_embed = nn.ModuleDict({"proj": projection})
            self.blocks = nn.ModuleList(Block(self.embed_dim, num_heads) for _ in range(depth))
            self.norm = nn.LayerNorm(self.embed_dim, _NORM_EPSILON)
            self.head = nn.Linear(self.embed_dim, len(weights["head.bias"]))
        self.load_state_dict(weights | {"pos_embed": positions}, assign=True)
        self.requires_grad_(False)

    def embed_patches(self, images: Tensor) -> Tensor:
        """Map normalized NCHW images to a class token and patch tokens, with their positions."""
        patches = self.patch_embed["proj"](images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.cls_token.expand(patches.shape[0], -1, -1), patches], dim=1)
        return (tokens + self.pos_embed).to(patches.dtype)


def _resample_positions(positions: Tensor, grid_size: int) -> Tensor:
    class_position, patch_positions = positions[:, :1], positions[:, 1:]
    stored_size = math.isqrt(patch_positions.shape[1])
    if stored_size == grid_size:
        return positions
    grid = patch_positions.unflatten(1, (stored_size, stored_size)).permute(0, 3, 1, 2)
    grid = F.interpolate(grid, (grid_size, grid_size), mode="bicubic", antialias=True)
    return torch.cat([class_position, grid.flatten(2).transpose(1, 2)], dim=1)
