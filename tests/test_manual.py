"""The examples in the manual, and in the manual of release 0.4.0, run as printed."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.toys import GALLERY, run_stn

ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = ROOT / "docs"
RELEASED_DIRECTORY = ROOT / "tests" / "released"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]


def extract_code(path, language):
    """Concatenate the fenced code blocks of `language` in a Markdown file."""
    blocks = re.findall(f"```{language}\n(.*?)```", path.read_text("utf-8"), re.DOTALL)
    assert blocks, f"expected a {language} block in {path}"
    return "".join(blocks)


def run_shell_examples(path, capsys):
    """Run the `stn` and `cp` commands in a page, and return the standard output of each `stn`."""
    outputs = []
    for line in extract_code(path, "sh").splitlines():
        command, _, output_path = line.partition(" > ")
        program, *arguments = shlex.split(command, comments=True)
        if program == "cp":
            shutil.copy(*arguments)
        elif Path(program).name == "stn":
            status, captured = run_stn(*arguments), capsys.readouterr()
            assert status == 0, (line, captured.err)
            outputs.append(captured.out)
            if output_path:
                Path(output_path).write_text(captured.out, encoding="utf-8")
    return outputs


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a directory that has the gallery, as a checkout does. MNIST has 20 images."""
    shutil.copytree(GALLERY, tmp_path / "pretrained" / "gallery")
    shutil.copytree(RELEASED_DIRECTORY / "data", tmp_path / "data")
    monkeypatch.setenv("STN_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


def test_readme_examples_give_the_answers_in_their_comments(working_directory, capsys):
    readme = ROOT / "README.md"
    [output] = run_shell_examples(readme, capsys)
    assert (
        f"smoothed classifier says {extract_code(readme, 'sh').split('# ')[-1].strip()}" in output
    )
    code = extract_code(readme, "python")
    exec(code, {})
    label, radius = capsys.readouterr().out.rsplit(maxsplit=1)
    assert code.endswith(f"# {label}\n")
    assert float(radius) > 0


def test_manual_examples_run(working_directory, capsys):
    outputs = run_shell_examples(DOCS_DIRECTORY / "usage.md", capsys)
    assert "smoothed classifier says “ship”" in outputs[1]
    shutil.copy(GALLERY / "cifar10" / "00-cat.png", "cat.png")
    for page in ("usage.md", "formats.md", "own-model.md"):
        exec(extract_code(DOCS_DIRECTORY / page, "python"), {})


def test_examples_of_release_0_4_0_run_unchanged(working_directory, capsys):
    manual = RELEASED_DIRECTORY / "0.4.0" / "manual"
    # An image with a clear majority, because `stn attack` refuses one on which the model abstains.
    for name in ("cat.png", "cat.jpg"):
        shutil.copy(GALLERY / "cifar10" / "01-ship.png", name)
    assert run_shell_examples(manual / "README.txt", capsys)
    [certificate] = [
        out for out in run_shell_examples(manual / "usage.txt", capsys) if out[0] == "{"
    ]
    Path("certificate.json").write_text(certificate, encoding="utf-8")
    for page in ("README.txt", "usage.txt", "formats.txt", "own-model.txt"):
        exec(extract_code(manual / page, "python"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_name_existing_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{target}#{anchor}"
