"""The checkpoint of an unfinished run, and the checks that decide whether it may be resumed."""

import io
import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stn_core.errors import InputError
from stn_core.models.card import CHECKPOINT_FILE
from stn_core.paths import write_atomically
from stn_core.training.optimizer import MuonAdamW
from stn_core.training.plan import Plan, migrate_format_1_plan

# Format 2 has None for a plan's unused options, and adds "inputs" and "is_complete".
# Format 3 adds `stem` to the plan.
_FORMAT = 3
_REMEDY = "Delete it to start again, or choose another output directory."


@dataclass(frozen=True)
class Checkpoint:
    """The content of a checkpoint file.

    Attributes:
        plan: The run's plan, with its defaults resolved.
        inputs: Values that identify the run's data and initial model, by description. It is
            empty in format 1.
        step: The number of completed steps of the training loop.
        is_complete: Whether only the model files remain to be written. True if unknown.
    """

    path: Path
    format: int
    plan: Plan
    inputs: Mapping[str, Any]
    step: int
    is_complete: bool
    network_state: Mapping[str, Any]
    optimizer_state: list[dict[str, Any]]

    def fill_stored_weight(self, plan: Plan) -> Plan:
        """Default the weight of `plan` to the stored one, since releases differ in that default."""
        if plan.weight is None and plan.recipe == self.plan.recipe:
            return replace(plan, weight=self.plan.weight)
        return plan

    def check_same_run(self, plan: Plan, inputs: Mapping[str, Any]) -> None:
        """Raise InputError unless the checkpoint is of a run with this plan and these inputs."""
        stored = asdict(self.plan)
        if changes := [f"{k} was {v}" for k, v in stored.items() if getattr(plan, k) != v]:
            raise InputError(
                f"{self.path.parent} holds an unfinished run with other settings "
                f"({', '.join(changes)}). Repeat those to resume it, or choose another directory."
            )
        if changes := [name for name, value in self.inputs.items() if inputs.get(name) != value]:
            raise InputError(
                f"{self.path.parent} holds an unfinished run with other {' and '.join(changes)}. "
                "Restore those to resume it, or choose another directory."
            )

    def restore_state(self, module: nn.Module, optimizer: MuonAdamW) -> None:
        """Load the stored weights into `module` and the stored moments into `optimizer`."""
        try:
            module.load_state_dict(self.network_state)
            optimizer.load_state_dict(self.optimizer_state)
        except (RuntimeError, ValueError, KeyError, TypeError):
            raise InputError(
                f"The weights in {self.path} are for another network or class count. {_REMEDY}"
            ) from None


def read_checkpoint(directory: Path) -> Checkpoint | None:
    """Read the checkpoint in `directory`, of any released format, with the weights-only loader.

    Returns:
        The checkpoint, or None if there is none.

    Raises:
        InputError: The file is damaged, from another program, or of a newer format.
    """
    path = directory / CHECKPOINT_FILE
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
    except (zipfile.BadZipFile, EOFError):
        raise InputError(f"{path} is truncated, damaged or not a checkpoint. {_REMEDY}") from None
    unknown_format_error = InputError(
        f"{path} was not written by `stn train`. Move it, or choose another output directory."
    )
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        raise unknown_format_error from None
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise unknown_format_error
    if version > _FORMAT:
        raise InputError(
            f"{path} has format {version}, from a newer STN Explorer; this one reads up to format "
            f"{_FORMAT}. Upgrade to resume it."
        )
    try:
        return Checkpoint(
            path,
            version,
            migrate_format_1_plan(stored["plan"]) if version == 1 else Plan(**stored["plan"]),
            stored.get("inputs", {}),
            int(stored["step"]),
            stored.get("is_complete", True),
            stored["network"],
            stored["optimiser"],
        )
    except (KeyError, TypeError, AttributeError, ValueError):
        raise unknown_format_error from None


@dataclass(frozen=True)
class CheckpointWriter:
    """Writes the checkpoints of one run. See `Checkpoint` for `plan` and `inputs`."""

    directory: Path
    plan: Plan
    inputs: Mapping[str, Any]

    def save_state(
        self,
        step: int = 0,
        module: nn.Module | None = None,
        optimizer: MuonAdamW | None = None,
        *,
        is_complete: bool = False,
    ) -> None:
        """Atomically replace the checkpoint. At `step` 0 it only identifies the run."""
        state = {
            "format": _FORMAT,
            "plan": asdict(self.plan),
            "inputs": dict(self.inputs),
            "step": step,
            "is_complete": is_complete,
            "network": module.state_dict() if module else {},
            "optimiser": optimizer.state_dict() if optimizer else [],
        }
        # torch's own writer reports a full disk as a RuntimeError that does not name the cause.
        torch.save(state, content := io.BytesIO())
        with write_atomically(self.directory / CHECKPOINT_FILE) as temporary_path:
            temporary_path.write_bytes(content.getbuffer())
