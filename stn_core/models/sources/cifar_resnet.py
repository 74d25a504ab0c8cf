"""The CIFAR ResNets of He et al. (2016), with the parameter names of Cohen et al.'s checkpoints."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from stn_core.errors import InputError
from stn_core.models.sources.checkpoints import Checkpoint
from stn_core.models.sources.common import LoadedNetwork

CIFAR_RESNET_DEPTHS = {f"cifar_resnet{depth}": depth for depth in (20, 32, 44, 56, 110)}
# Cohen et al.'s normalization layer, at index 0, has these constants and saves no tensors.
_MEAN, _STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck".split()


class BasicBlock(nn.Module):
    """Two 3 × 3 convolutions and a shortcut, which is a projection if the shape changes."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(in_channels, out_channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)), inplace=True)))
        return F.relu(residual + self.downsample(x), inplace=True)


class CifarResNet(nn.Module):
    """Maps normalized 32 × 32 images to logits. `depth` is 6 × blocks per stage + 2."""

    def __init__(self, depth: int, num_classes: int = 10) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1 = _build_stage(16, 16, (depth - 2) // 6)
        self.layer2 = _build_stage(16, 32, (depth - 2) // 6)
        self.layer3 = _build_stage(32, 64, (depth - 2) // 6)
        self.fc = nn.Linear(64, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        x = F.relu(self.bn1(self.conv1(images)), inplace=True)
        logits: Tensor = self.fc(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))
        return logits


def _build_stage(in_channels: int, out_channels: int, block_count: int) -> nn.Sequential:
    later_blocks = (BasicBlock(out_channels, out_channels) for _ in range(block_count - 1))
    return nn.Sequential(BasicBlock(in_channels, out_channels), *later_blocks)


def load_cifar_resnet(name: str, checkpoint: Checkpoint | None) -> LoadedNetwork:
    """Load `checkpoint` into the architecture `name`, a key of `CIFAR_RESNET_DEPTHS`."""
    if checkpoint is None:
        raise InputError(f"{name} has no pretrained weights, so --weights is required.")
    network = checkpoint.create_network(partial(CifarResNet, CIFAR_RESNET_DEPTHS[name]))
    return LoadedNetwork(network, (3, 32, 32), _MEAN, _STD, _CLASSES)
