"""The fused kernel against torch's layers, in Triton's interpreter where there is no GPU."""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
cuda_fusion = pytest.importorskip("stn_core.sampling.cuda_fusion")


@pytest.mark.parametrize(
    ("activation", "pooling", "is_pooling_fused"),
    [
        (nn.ReLU(), nn.MaxPool2d(2), True),
        (nn.SiLU(), nn.AvgPool2d(2), True),
        (nn.SiLU(), nn.MaxPool2d(2), False),
        (nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True), False),
    ],
)
@torch.no_grad()
def test_fused_block_equals_its_layers(activation, pooling, is_pooling_fused):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 48, 3), nn.Identity(), activation, pooling).to(DEVICE)
    inputs = torch.randn(2, 3, 13, 16, device=DEVICE)
    inputs[1, 0, 5, 5] = torch.nan
    expected = model(inputs)
    cuda_fusion.fuse_conv_blocks(model)
    assert isinstance(model[0], cuda_fusion.FusedConvBlock)
    assert isinstance(model[3], nn.Identity) == is_pooling_fused
    torch.testing.assert_close(model(inputs), expected, atol=1e-3, rtol=1e-3, equal_nan=True)
