"""The test images behind one point of a curve."""

from collections.abc import Sequence
from itertools import islice
from urllib.parse import urlencode

import numpy as np
import streamlit as st

from stn_core.certificates.confidence_bounds import Ints
from stn_core.data.datasets import STANDARD_DATASETS, Dataset, as_dataset
from stn_core.errors import InputError
from stn_core.evaluation.comparison import RunResult
from stn_core.evaluation.records import format_table
from stn_core.paths import get_data_directory
from stn_core.reporting.messages import format_radius
from stn_ui import experiment, markup, picker, resources, tasks
from stn_ui.curve_charts import render_csv_download
from stn_ui.record_scope import Scope
from stn_ui.result_tables import Cell, Link, format_result_table

_THUMBNAIL_COUNT, _MAX_SHOWN_ROWS = 10, 100
_PHOTO_DIRECTORY = "photos/test"


def render_image_list(label: str, result: RunResult, radius: float, scope: Scope) -> None:
    """Render the images that `result` certifies at `radius`: thumbnails, a table and a CSV file."""
    run, radii = result.run, result.radii
    rows = np.argsort(radii, kind="stable")
    rows = rows[radii[rows] >= radius]
    sigma = f" at σ = {run.sigma:.3g}" if run.sigma else ""
    summary = (
        f"{label}{sigma}: {len(rows):,} of {len(radii):,} images are right and certified at radius "
        f"{radius:g}. The table has up to {_MAX_SHOWN_ROWS} of those that only just make it."
    )
    st.html(markup.format_note(summary))
    if not len(rows):
        return
    model = scope.find_set(run).model
    named_by = model or (scope.data and tasks.list_tasks()[scope.data].models[0])
    class_names = dict(enumerate(resources.get_card(named_by).classes)) if named_by else {}
    names = [(class_names | run.class_names).get(c, str(c)) for c in run.label[rows].tolist()]
    thumbnails = st.container()
    columns: dict[str, Sequence[Cell]] = {
        "Image": list(map(str, run.idx[rows])),
        "Class": names,
        "Certified radius": list(map(format_radius, radii[rows])),
    }
    if any(run.files):
        columns["File"] = [run.files[row] for row in rows]
    csv_rows = [list(columns), *zip(*columns.values(), strict=True)]
    if model and scope.data in STANDARD_DATASETS and run.idx.max() < experiment.TEST_SET_SIZE:
        query = {"model": model, "source": experiment.TEST_SET, "sigma": run.sigma, "n": result.n}
        query |= {"confidence": result.confidence, "noise": run.noise}
        url = f"./?{urlencode(query)}&index="
        columns["Explore"] = [Link("Open", f"{url}{i}") for i in run.idx[rows[:_MAX_SHOWN_ROWS]]]
    shown_rows = islice(zip(*columns.values(), strict=False), _MAX_SHOWN_ROWS)
    table = format_result_table("The certified images", list(columns), shown_rows)
    st.html(f'<div class="stn-scroll" tabindex="0">{table}</div>')
    button_label = f"Download all {len(rows):,} as CSV"
    render_csv_download(button_label, "certified_images", lambda: format_table(csv_rows, ","))
    with thumbnails:
        _render_thumbnails(scope, run.idx[rows], run.label[rows], names)


def _render_thumbnails(scope: Scope, indices: Ints, labels: Ints, names: list[str]) -> None:
    dataset = _load_images(scope)
    if dataset is None:
        _render_download_hint(scope)
        return
    tiles = [
        markup.Tile(
            dataset.pixels(index), f"{index}: {name}", f"Test image {index}, of class {name}"
        )
        for index, label, name in zip(
            indices[:_THUMBNAIL_COUNT].tolist(), labels, names, strict=False
        )
        if 0 <= index < len(dataset) and dataset.labels[index] == label
    ]
    st.html(markup.format_image_strip(tiles, kind="single"))


def _load_images(scope: Scope) -> Dataset | None:
    if scope.data in STANDARD_DATASETS:
        return resources.get_local_test_set(scope.data)
    if scope.data != tasks.PHOTO_TASK:
        return None
    try:
        return _load_photos()
    except InputError:
        return None


@st.cache_resource(show_spinner=False)
def _load_photos() -> Dataset:
    card = tasks.list_tasks()[tasks.PHOTO_TASK].card
    return as_dataset(get_data_directory() / _PHOTO_DIRECTORY, card)


def _render_download_hint(scope: Scope) -> None:
    if scope.data in STANDARD_DATASETS:
        st.html(markup.format_note("The pictures need the test set, which is not on this machine."))
        picker.render_download_button(scope.data)
    elif scope.data == tasks.PHOTO_TASK:
        hint = (
            "The photos do not ship with the app. To see them, put the test photos of the NIPS "
            f"2017 adversarial competition in {_PHOTO_DIRECTORY} of the data directory "
            "(STN_DATA_DIR), under the file names below."
        )
        st.html(markup.format_note(hint))
    else:
        hint = "Records hold no pixels. Find each image in your data by its number or file name."
        st.html(markup.format_note(hint))
