"""Load a .pt2 file from `torch.export.save`, without running a pickle.

`torch.export.load` unpickles sample inputs, tensor subclasses and custom objects, evaluates shape
expressions and guards, and loads compiled libraries. So it is given a new archive, which has only
raw tensors and a graph whose operators, names and expressions have been validated.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, fx, nn

from stn_core.errors import InputError
from stn_core.models.sources.common import LoadedNetwork, run_in_fixed_batches

_RAW_ENTRY = re.compile(
    r"data/weights/weight_\d+|data/constants/tensor_\d+|archive_format|archive_version|byteorder"
    r"|\.data/version"
)
_JSON_ENTRY = re.compile(r"models/model\.json|data/(weights|constants)/model_\1_config\.json")
_NAME = r"[\w.-]*"
# Each string under one of these JSON keys ends up in generated code, or selects a loader.
_STRING_PATTERNS = {
    "path_name": r"(weight|tensor)_\d+",
    "target": r"torch\.ops\.(aten|prims|higher_order)\.[\w.]+|torch\.sym_\w+|math\.[a-z]\w*"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|eq|ne|lt|le|gt|ge|and_|or_)",
    "expr_str": r"([A-Z][A-Za-z]*\(|'([a-z]+\d+|[-+.\de]+)'|[a-z]+=|True|False|[-\d, )])*",
    **dict.fromkeys(["name", "fqn", "forward_arg_names", "as_name", "parameter_name"], _NAME),
    **dict.fromkeys(["buffer_name", "tensor_constant_name"], _NAME),
}


class ExportedNetwork(nn.Module):
    """Maps a normalized batch of any size, on any device, to an exported program's logits.

    Args:
        program: A program with one input, a batch of images.
    """

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        unlifted: Any = program.module()
        inputs = unlifted.graph.find_nodes(op="placeholder")
        if len(inputs) != 1 or getattr(inputs[0].meta["val"], "ndim", 0) != 4:
            raise InputError("Expected a program with one input, a batch of images.")
        example = inputs[0].meta["val"]
        self.batch_size, *self.input_shape = (
            n if isinstance(n, int) else None for n in example.shape
        )
        self.graph_module = _build_portable_module(unlifted)

    def train(self, mode: bool = True) -> Self:
        """Do nothing, since the mode was fixed at export."""
        self.training = False
        return self

    def forward(self, images: Tensor) -> Tensor:
        return run_in_fixed_batches(self._run_graph, images.contiguous(), self.batch_size)

    def _run_graph(self, batch: Tensor) -> Any:
        return self.graph_module(batch)[0]


def _build_portable_module(unlifted: Any) -> fx.GraphModule:
    """Copy the graph without its input checks, and make its device that of its input."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(unlifted.graph, {}))
    [images] = graph.find_nodes(op="placeholder")
    with graph.inserting_after(images):
        device = graph.call_function(getattr, (images, "device"))
    for node in list(graph.nodes):
        if "_assert_tensor_metadata" in str(node.target):
            graph.erase_node(node)
        else:
            node.args, node.kwargs = fx.node.map_aggregate(
                (node.args, dict(node.kwargs)),
                lambda v: device if isinstance(v, torch.device) else v,
            )
    graph.eliminate_dead_code()
    # The constructor registers constant tensors as buffers, so that they move with the module.
    return fx.GraphModule(unlifted, graph).eval()


def load_exported_model(path: Path) -> LoadedNetwork:
    """Load the .pt2 file at `path`."""
    try:
        network = ExportedNetwork(torch.export.load(_sanitize_archive(path)))
    except Exception as error:  # torch's deserializer raises almost any type for a damaged file
        raise InputError(f"{path} is not a usable torch.export file. {str(error)[:300]}") from None
    shape: Any = network.input_shape if all(network.input_shape) else None
    return LoadedNetwork(network, shape)


def _sanitize_archive(path: Path) -> io.BytesIO:
    file = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(file, "w") as target:
        entries = {name.partition("/")[2]: name for name in source.namelist()}
        if sum(bool(_JSON_ENTRY.fullmatch(entry)) for entry in entries) != 3:
            raise InputError(
                "It is compiled, or in an older format whose weights are a pickle, which is never "
                "loaded. Save it with torch.export.save of torch 2.9 or later."
            )
        target.writestr("model/data/sample_inputs/model.pt", b"")
        for entry, name in entries.items():
            if _RAW_ENTRY.fullmatch(entry):
                target.writestr(f"model/{entry}", source.read(name))
            elif _JSON_ENTRY.fullmatch(entry):
                content = json.loads(source.read(name), object_hook=_sanitize_json_object)
                target.writestr(f"model/{entry}", json.dumps(content))
    file.seek(0)
    return file


def _sanitize_json_object(fields: dict[str, Any]) -> dict[str, Any]:
    if fields.get("use_pickle") or "custom_obj" in fields:
        raise InputError("It has a pickled object, which is never loaded.")
    for key in fields.keys() & _STRING_PATTERNS.keys():
        for value in fields[key] if isinstance(fields[key], list) else [fields[key]]:
            if isinstance(value, str) and not re.fullmatch(_STRING_PATTERNS[key], value):
                raise InputError(f"It has the unsupported {key} {value[:100]!r}.")
    if fields.keys() == {"type", "index"}:
        return {"type": "cpu", "index": None}
    if "guards_code" in fields:
        fields["guards_code"] = []
    for key in fields.keys() & {"in_spec", "out_spec"}:
        # Output classes are registered only once transformers is imported. They flatten as dicts.
        fields[key] = re.sub(r'"transformers\.[\w.]+"', '"builtins.dict"', fields[key])
        if "defaultdict" in fields[key] or "__enum__" in fields[key]:  # these import a module
            raise InputError(f"It has an unsupported container in {key}.")
    return fields
