"""Run an ONNX classifier with ONNX Runtime."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from stn_core.errors import InputError
from stn_core.models.sources.common import LoadedNetwork, import_extra, run_in_fixed_batches
from stn_core.runtime import block_telemetry_imports

_INPUT_DTYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
}


class _SerializedModel:
    """A model's bytes and its session. Copies share both, and pickling omits the session."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.content,)

    @cached_property
    def session(self) -> Any:
        runtime = _import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # the sampler runs one batch per core
        return runtime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])


class OnnxNetwork(nn.Module):
    """Maps a normalized NCHW batch to an ONNX model's first output, on the CPU.

    Args:
        content: The serialized model, with its external data included.
    """

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self._model = _SerializedModel(content)
        inputs = self._model.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _INPUT_DTYPES or len(inputs[0].shape) != 4:
            given = ", ".join(f"{each.type} of shape {each.shape}" for each in inputs)
            raise InputError(f"Expected one input, a floating-point batch of images, got {given}.")
        self.input_name, self.input_dtype = inputs[0].name, _INPUT_DTYPES[inputs[0].type]
        self.output_name = self._model.session.get_outputs()[0].name
        self.batch_size, *shape = (
            n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape
        )
        self.is_channels_last = shape[0] not in (1, 3) and shape[2] in (1, 3)
        self.input_shape: list[Any] = [shape[2], *shape[:2]] if self.is_channels_last else shape
        # The state dict identifies a model in records, and has no other trace of these weights.
        digest = bytearray(hashlib.sha256(content).digest())
        self.register_buffer("sha256", torch.frombuffer(digest, dtype=torch.uint8))

    def forward(self, images: Tensor) -> Tensor:
        batch = images.permute(0, 2, 3, 1) if self.is_channels_last else images
        return run_in_fixed_batches(self._run_session, batch, self.batch_size).to(images.device)

    def _run_session(self, batch: Tensor) -> Tensor:
        values = batch.to(self.input_dtype).contiguous().numpy(force=True)
        try:
            [output] = self._model.session.run([self.output_name], {self.input_name: values})
        except Exception as error:  # ONNX Runtime's errors have no common base class
            raise RuntimeError(str(error)) from error
        return torch.from_numpy(output).float().reshape(len(batch), -1)


def load_onnx_model(path: Path) -> LoadedNetwork:
    """Load the ONNX file at `path`, with any external data beside it. It has no gradients."""
    _import_onnxruntime()
    content = read_onnx_bytes(path)
    try:
        network = OnnxNetwork(content)
    except Exception as error:  # ONNX Runtime's errors have no common base class
        raise InputError(f"{path} is not a usable ONNX model. {str(error)[:300]}") from None
    shape = network.input_shape if all(network.input_shape) else None
    return LoadedNetwork(network, shape, has_gradients=False)


def read_onnx_bytes(path: Path) -> bytes:
    """Serialize the ONNX file at `path` and its external data as one self-contained model."""
    onnx = import_extra("onnx", "onnx")
    try:
        return bytes(onnx.load(path, format="protobuf").SerializeToString())
    except Exception as error:  # protobuf and onnx each have their own exception classes
        raise InputError(f"{path} is not a usable ONNX model. {str(error)[:300]}") from None


def _import_onnxruntime() -> Any:
    block_telemetry_imports()
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    return runtime
