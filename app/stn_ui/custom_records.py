"""Records that a visitor uploads, which stay in their session, and those that the server adds."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path

import streamlit as st

from stn_core.errors import InputError
from stn_core.evaluation.reader import MAX_MEGABYTES, Run, read_records
from stn_core.server_config import get_server_config
from stn_ui import markup, resources
from stn_ui.uploads import render_file_uploader

_MAX_UPLOADED_SETS = 8
_MAX_RUNS_PER_SET = 100
_MAX_NAME_LENGTH = 80
_UPLOADS_KEY, _ERRORS_KEY = "uploaded_record_sets", "record_upload_errors"


@dataclass(frozen=True, eq=False)
class RecordSet:
    """One model's runs, on one data set and with one kind of noise.

    Attributes:
        name: A name that is unique on the page. Each run has it as its `model`.
        runs: At least one run.
        model: The server's name for the model, if it has those weights.
        is_custom: False for the records that ship with the pretrained models.
    """

    name: str
    runs: Sequence[Run]
    model: str | None
    is_custom: bool = True


@cache
def load_server_sets() -> list[RecordSet]:
    """Return the record sets of `stn app --records`, which all visitors see."""
    record_sets: list[RecordSet] = []
    for path in map(Path, get_server_config().records):
        record_sets += _split_runs(path.name, read_records(path), record_sets)
    return record_sets


def list_custom_sets() -> list[RecordSet]:
    """Return the server's record sets, then those that this visitor has uploaded on any page."""
    return [*load_server_sets(), *_get_uploaded_sets()]


def render_record_uploader(on_change: Callable[[RecordSet | None], None]) -> None:
    """Render the uploader, its errors and the list of uploads.

    Args:
        on_change: Called in a widget callback, with the newest upload, or with None on removal.
    """

    def add_files(files: Sequence[tuple[str, bytes]]) -> None:
        previous_count = len(_get_uploaded_sets())
        st.session_state[_ERRORS_KEY] = list(filter(None, (_add_file(*file) for file in files)))
        if len(_get_uploaded_sets()) > previous_count:
            on_change(_get_uploaded_sets()[-1])

    def remove_uploads() -> None:
        _get_uploaded_sets().clear()
        st.session_state[_ERRORS_KEY] = []
        on_change(None)

    with st.expander("Add your own results", key="record_uploader"):
        render_file_uploader(
            "A TSV from `stn evaluate`, or from Cohen et al.'s code",
            "records",
            add_files,
            accept_multiple_files=True,
            max_upload_size=MAX_MEGABYTES,
        )
        if uploaded := _get_uploaded_sets():
            st.text("\n".join(record_set.name for record_set in uploaded))
            st.button("Remove them", on_click=remove_uploads)
    for error in st.session_state.get(_ERRORS_KEY, []):
        st.html(markup.format_error(error))


def _get_uploaded_sets() -> list[RecordSet]:
    uploaded: list[RecordSet] = st.session_state.setdefault(_UPLOADS_KEY, [])
    return uploaded


def _add_file(file_name: str, content: bytes) -> str | None:
    """Add a file's record sets to the session. Return an error message if it is refused."""
    try:
        with resources.acquire_compute_slot():
            runs = read_records(content)
        record_sets = _split_runs(file_name, runs, list_custom_sets())
        if len(_get_uploaded_sets()) + len(record_sets) > _MAX_UPLOADED_SETS:
            raise InputError(f"At most {_MAX_UPLOADED_SETS} models fit. Remove the others first.")
        if any(len(record_set.runs) > _MAX_RUNS_PER_SET for record_set in record_sets):
            raise InputError(f"At most {_MAX_RUNS_PER_SET} values of σ fit for one model.")
    except InputError as error:
        return f"{file_name}: {error}"
    _get_uploaded_sets().extend(record_sets)
    return None


def _split_runs(
    file_name: str, runs: Sequence[Run], existing: Collection[RecordSet]
) -> list[RecordSet]:
    """Group a file's runs into record sets whose names differ from those of `existing`."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.model, run.sha256, run.data, run.noise].append(run)
    used_names = {*resources.list_model_names(), *(record_set.name for record_set in existing)}
    record_sets = []
    for (model, sha256, _, _), group in groups.items():
        stem = (f"{model} from {file_name}" if model else file_name)[:_MAX_NAME_LENGTH]
        names = (stem if number == 1 else f"{stem} #{number}" for number in count(1))
        used_names.add(name := next(name for name in names if name not in used_names))
        renamed = [replace(run, model=name) for run in group]
        record_sets.append(RecordSet(name, renamed, resources.find_model_by_sha256(sha256)))
    return record_sets
