"""A frozen vision transformer with small trained modules whose effect grows with the noise."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stn_core.models.backbones import get_backbone_spec
from stn_core.models.base import BaseClassifier
from stn_core.models.card import BackboneConfig
from stn_core.models.vit import Block, VisionTransformer

_INPUT_SIZE = 224
_CELL_SIZE, _DENOISER_WIDTH, _ADAPTER_WIDTH = 4, 48, 32
# The σ at which the gate on the trained modules is 0.5.
_HALF_GATE_SIGMA = 0.15


def estimate_sigma(images: Tensor) -> Tensor:
    """Estimate the noise level from the highest spatial frequency of red minus blue.

    Natural images have almost no energy at that frequency.

    Args:
        images: An NCHW batch of RGB images with even height and width.

    Returns:
        The noise's standard deviation for each image.
    """
    chroma = images[:, 0] - images[:, 2]
    detail = chroma[:, ::2, ::2] - chroma[:, 1::2, ::2] - chroma[:, ::2, 1::2]
    return ((detail + chroma[:, 1::2, 1::2]).square().mean((1, 2)) / 8 + 1e-8).sqrt()


class Denoiser(nn.Module):
    """A residual for the pixels, computed on 4 × 4 cells and initialized to zero."""

    def __init__(self) -> None:
        super().__init__()
        channels, width = 3 * _CELL_SIZE**2, _DENOISER_WIDTH
        self.first, self.level = nn.Conv2d(channels, width, 3, padding=1), nn.Linear(1, width)
        self.inner = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.last = nn.Conv2d(width, channels, 3, padding=1)
        self.direct = nn.Conv2d(channels, channels, 1)
        for weight in (*self.last.parameters(), *self.direct.parameters()):
            nn.init.zeros_(weight)

    def forward(self, images: Tensor, sigma: Tensor) -> Tensor:
        cells = F.pixel_unshuffle(images, _CELL_SIZE).contiguous(memory_format=torch.channels_last)
        hidden = self.first(cells) + self.level(sigma[:, None])[..., None, None]
        for layer in self.inner:
            hidden = hidden + layer(hidden.relu())
        return F.pixel_shuffle(self.last(hidden.relu()) + self.direct(cells), _CELL_SIZE)


class Adapter(nn.Module):
    """A bottleneck residual for each token (Houlsby et al. 2019), initialized to zero."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down, self.level = nn.Linear(width, _ADAPTER_WIDTH), nn.Linear(1, _ADAPTER_WIDTH)
        self.up = nn.Linear(_ADAPTER_WIDTH, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, tokens: Tensor, sigma: Tensor, gate: Tensor) -> Tensor:
        hidden = self.down(F.layer_norm(tokens, tokens.shape[-1:])) + self.level(sigma)
        residual: Tensor = self.up(F.gelu(hidden) * gate.to(hidden.dtype))
        return tokens + residual


class NoiseAdaptedViT(BaseClassifier):
    """A frozen backbone with a denoiser and adapters, which are gated off on clean images.

    For throughput, the image is downscaled to `backbone.side`, and each block in
    `backbone.kept_patches` keeps only the patches that the class token attends to most
    (Liang et al. 2022). No operation mixes the images of a batch, so votes are independent.

    Args:
        backbone: The card's `base`.
        weights_path: The backbone's safetensors file.
    """

    preferred_precisions = ("int8", "float16", "bfloat16", "float32")
    # The weights exceed the CPU cache, so each pass over them should serve several inputs.
    cpu_batch_size = 10

    mean: Tensor
    std: Tensor
    bicubic_matrix: Tensor
    antialias_matrix: Tensor

    def __init__(self, backbone: BackboneConfig, weights_path: Path) -> None:
        super().__init__()
        spec = get_backbone_spec(backbone.name)
        self._kept_patches = backbone.kept_patches
        # Cloning detaches the tensors from the memory-mapped file, and aligns them.
        weights = {k: v.clone() for k, v in safetensors.torch.load_file(weights_path).items()}
        self.base: Any = VisionTransformer(weights, spec.num_heads, backbone.side)
        self.register_buffer("mean", torch.tensor(spec.mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(spec.std).view(3, 1, 1))
        # Resizing by two matrix products is faster than `interpolate` on each batch.
        identity, size = torch.eye(_INPUT_SIZE)[None, None], (backbone.side, _INPUT_SIZE)
        self.register_buffer("bicubic_matrix", F.interpolate(identity, size, mode="bicubic")[0, 0])
        antialiased = F.interpolate(identity, size, mode="bilinear", antialias=True)
        self.register_buffer("antialias_matrix", antialiased[0, 0])
        self.adapters = nn.ModuleList()

    def add_adapters(self) -> None:
        """Add the denoiser and one adapter per block, unless the model already has them."""
        if not self.adapters:
            adapters = (Adapter(self.base.embed_dim) for _ in self.base.blocks)
            self.adapters.extend([Denoiser(), *adapters])

    @property
    def trainable_module(self) -> nn.Module:
        """The denoiser and the adapters. The backbone stays frozen."""
        return self.adapters

    def forward(self, images: Tensor) -> Any:
        images = images.contiguous()
        sigma = estimate_sigma(images).view(-1, 1, 1)
        gate = sigma.square() / (sigma.square() + _HALF_GATE_SIGMA**2)
        # Bicubic resizing is more accurate on clean images, and antialiasing on noisy ones.
        resize = self.bicubic_matrix[None]
        if self.adapters:
            resize = self.bicubic_matrix.lerp(self.antialias_matrix, gate)
        x = resize[:, None] @ torch.addcmul(-self.mean / self.std, images, 1 / self.std)
        x = x @ resize[:, None].transpose(-1, -2)
        if self.adapters:
            x = x + gate[..., None].to(x.dtype) * self.adapters[0](x, sigma.flatten())
        tokens = self.base.embed_patches(x)
        for index, block in enumerate(self.base.blocks):
            if index in self._kept_patches:
                tokens = _prune_tokens(tokens, block, self._kept_patches[index])
            if self.adapters:
                tokens = self.adapters[1 + index](tokens, sigma, gate)
            tokens = tokens + block.attn(block.norm1(tokens))
            if index == len(self.base.blocks) - 1:
                tokens = tokens[:, 0]  # the head reads only the class token
            tokens = tokens + block.mlp(block.norm2(tokens))
        return self.base.head(self.base.norm(tokens))


def _prune_tokens(tokens: Tensor, block: Block, count: int) -> Tensor:
    """Keep the class token and the `count` patches that it attends to most in `block`."""
    with torch.no_grad():
        normalized, attention = block.norm1(tokens), block.attn
        query = attention.qkv(normalized[:, 0]).unflatten(-1, (3, attention.num_heads, -1))[:, 0]
        key_weight = attention.qkv.weight.unflatten(0, (3, attention.num_heads, -1))[1]
        projected = torch.einsum("bhk,hkd->bhd", query * attention.scale, key_weight)
        scores = projected @ normalized[:, 1:].transpose(-1, -2)
        patch_indices = 1 + scores.float().softmax(-1).mean(1).topk(count).indices
    image_indices = torch.arange(tokens.shape[0], device=tokens.device)[:, None]
    return tokens[image_indices, F.pad(patch_indices, (1, 0))]
