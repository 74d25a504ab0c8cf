"""Models with known predictions, and other small helpers."""

import io
import sys

import pytest
import torch
from torch import nn

from stn_core import cli
from stn_core.paths import PRETRAINED

GALLERY = PRETRAINED / "gallery"
GRAY_IMAGE = torch.full((1, 4, 4), 0.5)


class Linear(nn.Module):
    """Class 1 at GRAY_IMAGE, with the boundary at ℓ2 distance `margin`, behind a normalization."""

    def __init__(self, margin=0.3, direction=None):
        super().__init__()
        direction = torch.arange(16.0) - 5 if direction is None else direction
        self.register_buffer("direction", direction / direction.norm())
        self.margin = margin

    def forward(self, x):
        score = ((x - 0.5) / 0.25).flatten(1) @ self.direction + self.margin / 0.25
        return torch.stack([-score, score], 1)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def encode_image(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def run_stn(*arguments):
    """The command's exit code, in this process. Read its output with capsys."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, "argv", ["stn", *map(str, arguments)])
        cli.main()
    return exit_info.value.code
