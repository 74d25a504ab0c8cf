"""File inputs whose content is handed to a callback and then freed."""

from collections.abc import Callable
from typing import Any

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.runtime.uploaded_file_manager import UploadedFile

# Each file's name and content.
UploadCallback = Callable[[list[tuple[str, bytes]]], None]


def bind_file_input(name: str, on_upload: UploadCallback) -> dict[str, Any]:
    """Return the keywords that make a file widget pass its files to `on_upload`, and reset.

    Streamlit would otherwise hold a file until the session ends, if its widget leaves the page.
    """
    count_key = f"upload_count_{name}"
    upload_count = st.session_state.get(count_key, 0)
    key = f"upload_{name}_{upload_count}"
    # A rerun can interrupt `on_upload`. It then calls `consume_files` again, with deleted files.
    pending: list[tuple[str, bytes]] = st.session_state.setdefault(f"pending_files_{name}", [])

    def consume_files() -> None:
        value, context = st.session_state.get(key), get_script_run_ctx()
        values = value if isinstance(value, list) else [value]
        if context and (files := [each for each in values if isinstance(each, UploadedFile)]):
            st.session_state[count_key] = upload_count + 1
            pending[:] = [(file.name, file.getvalue()) for file in files]
            for file in files:
                context.uploaded_file_mgr.remove_file(context.session_id, file.file_id)  # type: ignore[attr-defined]
        if pending:
            on_upload(pending.copy())
            pending.clear()

    return {"key": key, "on_change": consume_files}


def render_file_uploader(label: str, name: str, on_upload: UploadCallback, **keywords: Any) -> None:
    """Render `st.file_uploader`, bound by `bind_file_input`."""
    st.file_uploader(label, **bind_file_input(name, on_upload), **keywords)
