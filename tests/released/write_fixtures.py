"""Write one release's fixtures, with that release's own code.

    mkdir ../release && git archive COMMIT | tar -x -C ../release
    PYTHONPATH=../release python tests/released/write_fixtures.py

The commits are 78f6acd (0.1.0), dad1fdf (0.2.0), a1eb224 (0.4.0) and 7e1b23b (0.5.0). The script
uses the module names of those releases. Its output is never rewritten: add a directory for each
new format.
"""

import contextlib
import gzip
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

import stn_core as stn
from stn_core.cli import cli
from stn_core.models import storage
from stn_core.training import loop

RELEASE_ROOT = Path(stn.__file__).parents[1]
FIXTURE_ROOT = Path(__file__).resolve().parent
IMAGE = "../digits/7/00-7.png"
TINY_LAYERS = ((16, 6, 2, 2), "pool", (16, 3, 1, 0), "pool")
INTERRUPTED_STEP = 3
IS_BEFORE_0_5 = stn.__version__ in ("0.1.0", "0.2.0", "0.4.0")
FACTORY = "released_backbone:build_backbone"


def write_datasets():
    """Copy the gallery's 20 digits as class directories, and in MNIST's own format."""
    paths = sorted((RELEASE_ROOT / "pretrained" / "gallery" / "mnist").glob("*.png"))
    for path in paths:
        (FIXTURE_ROOT / "digits" / path.stem[-1]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, FIXTURE_ROOT / "digits" / path.stem[-1])
    images = np.stack([np.asarray(Image.open(path)) for path in paths])
    labels = np.array([int(path.stem[-1]) for path in paths], np.uint8)
    raw_directory = FIXTURE_ROOT / "data" / "MNIST" / "raw"
    raw_directory.mkdir(parents=True, exist_ok=True)
    for split in ("train", "t10k"):
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = np.array([0x800 + array.ndim, *array.shape], ">i4").tobytes()
            (raw_directory / f"{split}-{kind}-ubyte").write_bytes(header + array.tobytes())


def run_command(command):
    """Run `stn COMMAND` in a subprocess, and return its standard output."""
    arguments = [sys.executable, "-m", "stn_core", *shlex.split(command)]
    return subprocess.check_output(arguments, text=True)


def compute_logits(name, image=IMAGE, **spec):
    model = stn.load_model(name, **spec)
    with torch.no_grad():
        return model(stn.read_image(image, model)[None])[0, :10].tolist()


def write_tiny_model(name, **options):
    module = "run" if IS_BEFORE_0_5 else "initial_model"
    with mock.patch(f"stn_core.training.{module}.DIGIT_LAYERS", TINY_LAYERS):
        plan = stn.Plan(data="mnist", recipe="stn", epochs=300, sigma_max=0.6, **options)
        stn.train(plan, name, data_dir=Path("../data"))
    return compute_logits(name)


def write_finetuned_model(name):
    """Write a card of format 4, with a head and a copy of its backbone's weights."""
    spec = {"start_from": FACTORY, "shape": (1, 28, 28), "mean": (0,), "std": (1,)}
    stn.train(stn.Plan(data="../digits", recipe="stn", **spec), name)
    return compute_logits(name, factory=FACTORY)


def write_backbone_model(name):
    """Write a card of format 2. Its weights repeat every 61 values, so that they compress."""
    network = stn.load_model("imagenet-stn")
    for tensor in network.trained.state_dict().values():
        tensor.copy_(torch.from_numpy(np.resize(tensor.flatten()[:61] / 20, tensor.shape)))
    weights = storage.pack_weights(network)
    update = {"name": name, "sha256": hashlib.sha256(weights).hexdigest()}
    Path(name).mkdir()
    storage.save_model(Path(name), weights, network.card.model_copy(update=update))
    model = stn.load_model(name)
    with torch.no_grad():
        noise = np.random.default_rng(0).normal(0.5, 0.25, (1, 3, 224, 224))
        logits = model(torch.from_numpy(noise).float())[0, :10].tolist()
    Path(name, "model.safetensors").unlink()
    Path(name, "model.safetensors.gz").write_bytes(gzip.compress(weights, mtime=0))
    return logits


def write_checkpoint(name, command):
    """Interrupt `command` after INTERRUPTED_STEP steps, and record an uninterrupted run."""
    owner, method = (loop, "_save") if IS_BEFORE_0_5 else (loop.CheckpointWriter, "save_state")
    save_checkpoint = getattr(owner, method)

    def save_then_interrupt(*arguments, **keywords):
        save_checkpoint(*arguments, **keywords)
        if arguments[-1 if IS_BEFORE_0_5 else 1] == INTERRUPTED_STEP:
            raise InterruptedError

    with (
        mock.patch.object(owner, method, save_then_interrupt),
        mock.patch.object(loop, "CHECKPOINT_SECONDS", 0),
        contextlib.suppress(InterruptedError),
    ):
        cli([*shlex.split(command), "--out", name], standalone_mode=False)
    run_command(f"{command} --out finished")
    logits = compute_logits("finished")
    shutil.rmtree("finished")
    return {"command": f"{command} --out {name}", "logits": logits}


def write_records(name, command):
    run_command(f"{command} --out {name}")
    Path(f".{name}.lock").unlink(missing_ok=True)
    radii = {run.sigma: stn.certified_radii(run).tolist() for run in stn.read_records(name)}
    return {"command": f"{command} --out {name}", "radii": radii}


def write_json_output(name, command):
    Path(name).write_text(run_command(f"{command} --json"), encoding="utf-8")
    return {"command": command}


def main():
    version = stn.__version__
    write_datasets()
    (FIXTURE_ROOT / version).mkdir()
    os.chdir(FIXTURE_ROOT / version)
    os.environ["STN_DATA_DIR"] = "../data"
    models = {"tiny": write_tiny_model("tiny", **({"soft": True} if version == "0.4.0" else {}))}
    if version == "0.2.0":
        models["backbone"] = write_backbone_model("backbone")
        attack_record = RELEASE_ROOT / "pretrained" / "records" / "attacked" / "mnist-stn.0.json"
        shutil.copy(attack_record, "attack-record.json")
    if version == "0.5.0":
        models["finetuned"] = write_finetuned_model("finetuned")

    training = {
        "0.1.0": "--data ../digits --recipe stn --start-from tiny",
        "0.2.0": "--data mnist --recipe trades --attack-steps 2 --start-from tiny",
        "0.4.0": "--data mnist --recipe margin --width 0.25 --bend 1",
        "0.5.0": "--data ../digits --recipe stn --start-from tiny",
    }[version]
    checkpoints = {"unfinished": write_checkpoint("unfinished", f"train {training} --epochs 5")}

    evaluate = "evaluate --model tiny --precision float32 --images 6 --sigma 0.25"
    data = "mnist" if version == "0.1.0" else "../digits"
    records = {
        "votes.tsv": write_records("votes.tsv", f"{evaluate} --sigma 0.5 --data {data} --n 300")
    }
    certify = f"certify {IMAGE} --model tiny --sigma 0.5 --precision float32"
    certificates = {
        "fixed.json": write_json_output("fixed.json", f"{certify} --n 300"),
        "anytime.json": write_json_output("anytime.json", f"{certify} --radius 0.3"),
    }
    attacks = {}
    if version != "0.1.0":
        command = f"{evaluate} --data mnist --n 2000 --radius 0.25 --radius 0.5 --bound renyi"
        records["radius.tsv"] = write_records("radius.tsv", f"{command} --seed 7")
        command = f"attack {IMAGE} --model tiny --sigma 0.25 --epsilon 4 --steps 10 --seed 0"
        attacks["attack.json"] = write_json_output("attack.json", command)

    cards = [json.loads(path.read_text()) for path in RELEASE_ROOT.glob("pretrained/*/card.json")]
    manifest = {
        "models": models,
        "checkpoints": checkpoints,
        "records": records,
        "certificates": certificates,
        "attacks": attacks,
        "card_commands": sorted({command for card in cards for command in card["commands"]}),
    }
    Path("manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
    if version == "0.4.0":
        Path("manual").mkdir()
        for page in ("README.md", "docs/usage.md", "docs/formats.md", "docs/own-model.md"):
            shutil.copy(RELEASE_ROOT / page, Path("manual", Path(page).stem + ".txt"))


if __name__ == "__main__":
    main()
