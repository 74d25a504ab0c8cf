"""The factory behind the fine-tuned fixture. Its stored weights need these layers."""

from torch import nn


def build_backbone():
    return nn.Sequential(nn.Conv2d(1, 4, 8, 4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
