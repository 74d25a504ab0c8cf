"""Measurements for a trained model's card: its accuracy, and its activation ranges for int8."""

import torch
from torch import Tensor, nn

from stn_core.models.base import BaseClassifier
from stn_core.models.card import Accuracy, is_high_resolution
from stn_core.models.inference import Forward, copy_for_inference
from stn_core.sampling.devices import has_fast_bfloat16
from stn_core.sampling.engines import build_torch_forward
from stn_core.sampling.noise import sample_noise_like
from stn_core.training.data import Images
from stn_core.validation import Noise, Precision

MEASURED_SIGMAS = (0.12, 0.25, 0.5, 1.0)
_CALIBRATION_IMAGE_COUNT = 1024
_CALIBRATION_PIXEL_COUNT = _CALIBRATION_IMAGE_COUNT * 32**2
# Clipping the largest activations gives a finer quantization step to all the others.
_CLIPPED_FRACTION = 1e-5
_INPUT_LIMIT_IN_SIGMAS = 3.0


def build_fast_forward(
    network: nn.Module, shape: tuple[int, ...], device: torch.device, cpu_batch_size: int | None
) -> Forward:
    """Prepare a copy of `network` for inference, in bfloat16 for large inputs where that is fast.

    Args:
        network: A module from images to a matrix.
        shape: The shape of one image.
        device: The device to run on.
        cpu_batch_size: How many large images a CPU takes at once. None selects 4.

    Returns:
        The function of `network`, with a float32 result.
    """
    is_large = is_high_resolution(shape)
    precision: Precision = "bfloat16" if is_large and has_fast_bfloat16(device) else "float32"
    forward, _ = build_torch_forward(copy_for_inference(network), shape, precision, device)
    if is_large and device.type == "cpu":
        return lambda images: torch.cat(
            list(map(forward, images.split(cpu_batch_size or 4)))
        ).float()
    return lambda images: forward(images).float()


@torch.no_grad()
def measure_accuracy(
    network: BaseClassifier, images: Images, labels: Tensor, noise: Noise, measured_on: str
) -> Accuracy:
    """Measure the base classifier without noise, and on one noisy copy at each σ.

    Args:
        network: The model, in evaluation mode on the device of `labels`.
        images: uint8 NCHW images.
        labels: The class index of each image.
        noise: The noise distribution.
        measured_on: A description of the images.

    Returns:
        The accuracies, rounded to four decimals.
    """
    device, shape = labels.device, tuple(images.shape[1:])
    generator, batch_size = torch.Generator(device).manual_seed(0), 100
    forward: Forward = network
    if is_high_resolution(shape):
        forward, batch_size = build_fast_forward(network, shape, device, network.cpu_batch_size), 10

    def compute_accuracy(sigma: float) -> float:
        predictions = []
        for start in range(0, len(labels), batch_size):
            batch = images[start : start + batch_size] / 255
            noisy_batch = batch + sigma * sample_noise_like(batch, noise, generator)
            predictions.append(forward(noisy_batch).argmax(1))
        return round(int((torch.cat(predictions) == labels).sum()) / len(labels), 4)

    noisy = {sigma: compute_accuracy(sigma) for sigma in MEASURED_SIGMAS}
    return Accuracy(
        measured_on=measured_on, images=len(labels), clean=compute_accuracy(0), noisy=noisy
    )


@torch.no_grad()
def calibrate_activation_limits(
    network: nn.Module, images: Images, noise: Noise, sigma_max: float
) -> tuple[float, ...]:
    """Find the int8 ranges of a ConvNet, on training images with σ uniform in [0, `sigma_max`].

    Args:
        network: A ConvNet in evaluation mode.
        images: uint8 NCHW training images.
        noise: The noise distribution.
        sigma_max: The largest σ of training.

    Returns:
        The limit of the input, then of each activation.
    """
    generator = torch.Generator(images.device).manual_seed(0)
    pixel_count = images.shape[2] * images.shape[3]
    image_count = min(_CALIBRATION_IMAGE_COUNT, 1 + _CALIBRATION_PIXEL_COUNT // pixel_count)
    x = images[torch.linspace(0, len(images) - 1, image_count).long()] / 255
    sigmas = torch.linspace(0, sigma_max, len(x), device=x.device).view(-1, 1, 1, 1)
    x = x + sigmas * sample_noise_like(x, noise, generator)
    limits = [1 + _INPUT_LIMIT_IN_SIGMAS * sigma_max]
    for layer in network.children():
        x = layer(x)
        if isinstance(layer, nn.ReLU | nn.SiLU):
            largest = x.flatten().topk(1 + int(x.numel() * _CLIPPED_FRACTION)).values
            limits.append(max(float(largest[-1]), 1e-3))
    return tuple(round(limit, 4) for limit in limits)
