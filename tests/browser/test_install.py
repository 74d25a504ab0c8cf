"""The built package, installed outside the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from playwright.sync_api import expect

from scripts.browser import serve_app
from tests.browser.actions import get_answer
from tests.toys import GALLERY

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_certifies_and_serves_the_app(source, browser, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.check_call(
            [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT]
        )
        [target] = tmp_path.glob("*.whl")
    # A new environment that shares this one's dependencies, but not its editable install.
    env = tmp_path / "env"
    venv.create(env)
    [packages] = env.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    subprocess.check_call([env / "bin" / "python", "-m", "pip", *install, target], cwd=tmp_path)
    assert (packages / "stn_core" / "app" / ".streamlit" / "config.toml").is_file()

    stn = str(env / "bin" / "stn")
    command = [stn, "certify", GALLERY / "mnist" / "00-7.png", "--model", "mnist-stn", "--json"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["label"] == 7
    with serve_app(stn=[stn], cwd=str(tmp_path)) as address, browser.new_page() as page:
        page.goto(f"{address}/?model=mnist-stn&image=00-7")
        expect(get_answer(page)).to_contain_text("“7”", timeout=90_000)
