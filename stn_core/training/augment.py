"""Batched data augmentation on the training device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stn_core.models.card import Style, is_high_resolution

_ELASTIC_GRID_SIZE = 5
_ELASTIC_PROBABILITY = 0.7


def augment_batch(images: Tensor, style: Style, generator: torch.Generator) -> Tensor:
    """Shift by up to 2 pixels (digits by 1), flip half of the photos, and crop large images."""
    image_count, _, height, width = images.shape
    if is_high_resolution(images.shape):
        images = _apply_random_crop(images, generator)
    device, max_shift = images.device, 2 if style == "photo" else 1
    padded = F.pad(images, [max_shift] * 4, mode="replicate").permute(0, 2, 3, 1)
    shifts = torch.randint(
        2 * max_shift + 1, (2, image_count, 1), generator=generator, device=device
    )
    rows = shifts[0] + torch.arange(height, device=device)
    columns = shifts[1] + torch.arange(width, device=device)
    if style == "photo":
        is_flipped = torch.rand(image_count, 1, generator=generator, device=device) < 0.5
        columns = torch.where(is_flipped, columns.flip(1), columns)
    indices = torch.arange(image_count, device=device)[:, None, None]
    return padded[indices, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def _apply_random_crop(images: Tensor, generator: torch.Generator) -> Tensor:
    """Crop each image to at least 60% of each dimension, and resize it to its original size."""
    uniform = torch.rand(2, len(images), 2, generator=generator, device=images.device)
    scales = 0.6 + 0.4 * uniform[0]
    offsets = (1 - scales) * (2 * uniform[1] - 1)
    transforms = torch.cat([scales.diag_embed(), offsets[..., None]], 2)
    grid = F.affine_grid(transforms, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def apply_elastic_transform(
    images: Tensor, displacement_std: float, generator: torch.Generator
) -> Tensor:
    """Apply an elastic deformation with probability 0.7. `displacement_std` is in pixels."""
    image_count, _, height, width = images.shape
    device, size = images.device, _ELASTIC_GRID_SIZE
    knots = torch.randn(image_count, 2, size, size, generator=generator, device=device)
    uniform = torch.rand(image_count, 1, 1, 1, generator=generator, device=device)
    knots *= uniform < _ELASTIC_PROBABILITY
    field = F.interpolate(knots, (height, width), mode="bicubic", align_corners=True)
    horizontal, vertical = (2 * displacement_std * field).unbind(1)
    identity = F.affine_grid(torch.eye(2, 3, device=device)[None], [1, 1, height, width], False)
    grid = identity + torch.stack([horizontal / width, vertical / height], -1)
    # Bilinear sampling would blur the strokes, which reduces the distance between classes.
    return F.grid_sample(images, grid, "bicubic", "border", align_corners=False).clamp(0, 1)
