"""The `stn` command: certificates, exit status, output encoding and import cost."""

import base64
import io
import json
import os
import subprocess
import sys

import pytest

import stn_core as stn
from stn_core.cli.encoding import enable_transliteration
from tests.toys import GALLERY, run_stn

SEVEN = GALLERY / "mnist" / "00-7.png"


def test_json_output_equals_the_library_certificate(capsys):
    assert run_stn("certify", SEVEN, "--model", "mnist-stn", "--sigma", "230/255", "--json") == 0
    saved = json.loads(capsys.readouterr().out)
    model = stn.load_model(saved["model"])
    x = stn.read_image(base64.b64decode(saved["input_png"]), model)
    names = ("sigma", "n", "confidence", "noise", "seed", "precision", "device")
    repeated = stn.certify(model, x, **{name: saved[name] for name in names})
    assert saved["sigma"] == 230 / 255
    assert repeated.to_dict().items() <= saved.items()


def test_invalid_file_does_not_stop_the_other_files(capsys, tmp_path):
    (invalid_path := tmp_path / "[red]x.png").write_text("not an image")
    assert (
        run_stn("certify", invalid_path, SEVEN, "--model", "mnist-stn", "--sigma", 1.3, "--seed", 0)
        == 2
    )
    out, err = capsys.readouterr()
    assert "[red]x.png: The file is not an image" in err
    assert "from 0 to 1.2, not 1.3" in err
    assert "smoothed classifier says “7”" in out


def test_output_names_both_labels_when_they_differ(capsys):
    files = sorted((GALLERY / "cifar10").iterdir())
    run_stn("certify", *files, "--sigma", 1, "--n", 100, "--seed", 0, "--json")
    reports = map(json.loads, capsys.readouterr().out.splitlines())
    differing = next(each for each in reports if each["label"] not in (None, each["base_label"]))
    run_stn("certify", differing["image"], "--sigma", 1, "--n", 100, "--seed", 0)
    out = capsys.readouterr().out
    assert f"smoothed classifier says “{differing['class']}”" in out
    assert f"base classifier says “{differing['base_class']}”" in out


@pytest.mark.parametrize(("radius", "decision"), [(0.5, "Yes:"), (3.5, "No:")])
def test_radius_option_prints_the_decision(capsys, radius, decision):
    assert (
        run_stn(
            "certify", SEVEN, "--model", "mnist-stn", "--sigma", 1, "--radius", radius, "--seed", 0
        )
        == 0
    )
    assert decision in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sigma 64", "64/255"),
        ("--sigma 0,25", "Expected a number"),
        ("--n 0", "n must be"),
        ("--confidence 95", "0.999"),
        ("--model mnist", "There is no model"),
    ],
)
def test_invalid_input_exits_with_status_2(capsys, arguments, message):
    assert run_stn("certify", SEVEN, *arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_models_lists_every_card(capsys):
    assert run_stn("models") == 0
    assert set(stn.shipped_models()) <= set(capsys.readouterr().out.split())


def test_help_and_certify_votes_do_not_import_torch():
    script = (
        "import sys, stn_core as stn; from stn_core.cli import cli;"
        "cli(['--help'], standalone_mode=False); stn.certify_votes([9, 1], sigma=1);"
        "print({'torch', 'streamlit', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


@pytest.mark.parametrize(
    ("encoding", "arguments", "status", "expected"),
    [
        ("cp1252", ["--help"], 0, "certify"),
        ("cp1252", ["train", "--help"], 0, "sigma"),
        ("cp1252", ["models"], 0, "mnist-stn"),
        ("cp1252", ["certify", SEVEN, "--model", "mnist-stn", "--n", "100"], 0, "“7”"),
        ("ascii", ["certify", SEVEN, "--sigma", "64"], 2, "sigma"),
    ],
)
def test_commands_write_to_a_pipe_with_a_legacy_encoding(encoding, arguments, status, expected):
    process = subprocess.run(
        [sys.executable, "-m", "stn_core", *arguments],
        env=os.environ | {"PYTHONIOENCODING": encoding},
        capture_output=True,
        encoding=encoding,
    )
    output = process.stdout + process.stderr
    assert process.returncode == status, output
    assert expected in output
    assert "\\u" not in output


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("cp1252", "l2 <= 2sigma café \\u732b \\udce9"), ("utf-8", "ℓ₂ ≤ 2σ café 猫 \\udce9")],
)
def test_only_unencodable_characters_are_transliterated(encoding, expected):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    enable_transliteration(stream)
    stream.write("ℓ₂ ≤ 2σ café 猫 \udce9")
    assert stream.buffer.getvalue().decode(encoding) == expected
