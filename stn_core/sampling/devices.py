"""Device selection, and the precisions that a device accelerates."""

import importlib.util
import shutil

import torch

from stn_core.errors import InputError
from stn_core.runtime import limit_threads_to_cpu_quota


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Validate the device `name`, or select one.

    Args:
        name: None selects CUDA if available, and otherwise the CPU. MPS is untested, so it is
            used only by name.

    Raises:
        InputError: The device is unknown, or this machine does not have it.
    """
    limit_threads_to_cpu_quota()
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name is None:
        return accelerator if accelerator and accelerator.type == "cuda" else torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"device must be like cpu, cuda, cuda:1 or mps, got {name!r}.") from None
    if device.type != "cpu" and (
        accelerator is None
        or accelerator.type != device.type
        or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise InputError(f"This machine has no {name} device. Leave device unset, or use cpu.")
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_fast_int8(device: torch.device) -> bool:
    """Whether this is an x86 processor with AVX2 or better, and OpenVINO is installed."""
    return (
        device.type == "cpu"
        and bool(torch.cpu.get_capabilities().get("avx2"))
        and importlib.util.find_spec("openvino") is not None
    )


def has_triton(device: torch.device) -> bool:
    """Whether Triton can build kernels for `device`. It needs a recent GPU and a C compiler."""
    return (
        device.type == "cuda"
        and has_fast_bfloat16(device)
        and importlib.util.find_spec("triton") is not None
        and shutil.which("gcc") is not None
    )
