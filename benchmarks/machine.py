"""Describes the machine that a benchmark runs on."""

import os
from importlib.metadata import version

import torch

_VNNI_FLAGS = ("avx512_vnni", "avx_vnni", "amx_int8")


def describe_machine() -> str:
    """Name the processor, its kind of int8 support, the thread count and the library versions."""
    capabilities = torch.cpu.get_capabilities()
    if isa_limit := os.getenv("ONEDNN_MAX_CPU_ISA"):
        kind = f"limited to {isa_limit}"
    elif any(capabilities.get(flag) for flag in _VNNI_FLAGS):
        kind = "VNNI"
    else:
        kind = "AVX2 only" if capabilities.get("avx2") else "without int8"
    versions = f"torch {torch.__version__}"
    if capabilities.get("avx2"):
        versions += f", OpenVINO {version('openvino')}"
    return f"{capabilities.get('cpu_name')} ({kind}), {torch.get_num_threads()} threads, {versions}"
