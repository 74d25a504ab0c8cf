"""The example notebook runs, and its cells display what its text promises."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK_PATH = Path(__file__).parents[1] / "examples" / "certify_and_evaluate.ipynb"


def test_notebook_runs_and_displays_each_result(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(NOTEBOOK_PATH, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    def get_output(call):
        [cell] = [cell for cell in notebook.cells if cell.get("outputs") and call in cell.source]
        return cell.outputs[-1].data

    assert get_output(".predict(")["text/plain"] == "[7, 2, 1, 0, 4]"
    assert "7" in get_output(".certify(")["text/plain"]
    assert "acr" in get_output("summarize_records(")["text/html"]
    assert "application/vnd.plotly.v1+json" in get_output("plot_certified_accuracy(")
    assert "mnist-stn" in get_output("recommend_sigma(")["text/plain"]
    assert "20 images under pgd" in get_output("evaluate_attack(")["text/plain"]
