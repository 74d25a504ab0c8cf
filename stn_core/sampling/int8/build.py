"""Builds the int8 model of any exportable module, by calibration or from the disk cache."""

import math
import os
import sys
from functools import partial

import openvino as ov
import torch
from torch import Tensor, nn

from stn_core.errors import InputError
from stn_core.models.inference import Forward, are_scores_close
from stn_core.runtime import silence_library_output
from stn_core.sampling.int8.cache import CompiledEntry, get_or_create_entry
from stn_core.sampling.int8.calibration import sample_calibration_inputs
from stn_core.sampling.int8.executor import (
    GraphExecutor,
    Int8Model,
    compile_graph,
    hash_graph,
    import_compiled_graph,
)

# Increment this when a change to this package should invalidate the disk cache.
_QUANTIZATION_VERSION = 4
# The fewest inputs, and the fewest input values in total, to calibrate on.
_MIN_CALIBRATION_COUNT, _CALIBRATION_VALUES = 16, 2**19


class ExportError(InputError):
    """A module cannot be converted to an int8 graph."""


def build_int8_module(
    model: nn.Module,
    model_hash: str,
    probe: Tensor,
    probe_scores: Tensor,
    max_sigma: float,
    batch_size: int,
) -> Int8Model:
    """Quantize any exportable module, or load the result of an earlier process.

    Args:
        model: A float32 module on the CPU, in evaluation mode.
        model_hash: Identifies its weights and structure.
        probe: A fixed batch of inputs.
        probe_scores: The scores of `model` on `probe`.
        max_sigma: The largest σ to calibrate on.
        batch_size: The static batch size of the graph.

    Raises:
        ExportError: torch.export, OpenVINO or NNCF does not support the module.
    """
    shape = tuple(probe.shape[1:])
    processor = sorted(torch.cpu.get_capabilities().items()), os.getenv("ONEDNN_MAX_CPU_ISA")
    versions = _QUANTIZATION_VERSION, ov.__version__
    entry = get_or_create_entry(
        repr((versions, processor, model_hash, shape, max_sigma, batch_size)),
        lambda entry: are_scores_close(entry.probe_scores, probe_scores),
        partial(_compile_entry, model, shape, batch_size, probe_scores, max_sigma),
    )
    executor = GraphExecutor(partial(import_compiled_graph, entry.blob))
    return Int8Model(executor, entry.identifier, entry.relative_error)


def _compile_entry(
    model: nn.Module,
    shape: tuple[int, ...],
    batch_size: int,
    probe_scores: Tensor,
    max_sigma: float,
) -> CompiledEntry:
    print("Compiling the model to int8. This is done once for each model.", file=sys.stderr)
    count = max(_MIN_CALIBRATION_COUNT, min(200, _CALIBRATION_VALUES // math.prod(shape)))
    batch_count = math.ceil(count / batch_size)
    holdout_count = math.ceil(batch_count / 4) * batch_size
    inputs = sample_calibration_inputs(shape, batch_count * batch_size + holdout_count, max_sigma)
    holdout, batches = inputs[:holdout_count], list(inputs[holdout_count:].split(batch_size))
    try:
        with silence_library_output():
            from stn_core.sampling.int8.quantize import export_graph, quantize_graph

            graph = quantize_graph(export_graph(model, batches[0]), batches)
        compiled = compile_graph(graph)
    except Exception as error:  # the three libraries have no common exception type
        cause = str(error).strip().partition("\n")[0]
        raise ExportError(
            f'precision="int8" needs a model that torch.export and OpenVINO support, but '
            f'converting this one raised {type(error).__name__}: {cause} Use precision="float32".'
        ) from error
    forward = GraphExecutor(lambda: compiled)
    scores = forward(holdout)
    if batch_size > 1 and not _is_batch_independent(forward, holdout, scores):
        # OpenVINO has mixed the rows of a batch when converting. It cannot with a single row.
        return _compile_entry(model, shape, 1, probe_scores, max_sigma)
    blob = torch.frombuffer(bytearray(compiled.export_model().getbuffer()), dtype=torch.uint8)
    relative_error = _compute_relative_error(scores, model(holdout))
    return CompiledEntry(blob, hash_graph(graph), relative_error, probe_scores)


def _is_batch_independent(forward: Forward, inputs: Tensor, scores: Tensor) -> bool:
    """Whether `inputs` keep their `scores` in other rows, and the first does among zeros."""
    rolled_scores = forward(inputs.roll(1, 0)).roll(-1, 0)
    return are_scores_close(
        torch.cat([rolled_scores, forward(inputs[:1])]), torch.cat([scores, scores[:1]])
    )


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    """Compare scores after centering each row, since a common offset changes no vote."""
    actual, expected = (scores - scores.mean(1, keepdim=True) for scores in (actual, expected))
    return float((actual - expected).norm() / expected.norm())
