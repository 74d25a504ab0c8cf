import os
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import stn_core as stn
from stn_core.paths import PRETRAINED
from tests.toys import GALLERY

MAIN_MODULE = sys.modules["__main__"]
# In seconds. An inherited timeout above 24 days overflows epoll when httpcore2 2.19 connects.
# huggingface_hub reads this variable when it is first imported.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"
# Triton reads this variable when it is first imported, which torchvision does indirectly.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def mnist():
    return stn.load_model("mnist-stn")


@pytest.fixture(scope="session")
def cifar():
    return stn.load_model("cifar10-stn")


@pytest.fixture(scope="session")
def seven(mnist):
    return stn.read_image(GALLERY / "mnist" / "00-7.png", mnist)


@pytest.fixture
def digit_directory(tmp_path):
    """The gallery's 20 digits in a directory for each class. It has no 8."""
    for file in (PRETRAINED / "gallery" / "mnist").glob("*.png"):
        target = tmp_path / "digits" / file.stem[-1] / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.read_bytes())
    return tmp_path / "digits"


@pytest.fixture
def tiny_mnist(tmp_path):
    """A data directory in MNIST's own format, holding the gallery's digits."""
    files = sorted((GALLERY / "mnist").glob("*.png"))
    images = np.stack([np.asarray(Image.open(file)) for file in files])
    labels = np.array([int(file.stem[-1]) for file in files], np.uint8)
    raw = tmp_path / "data" / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for part in ("train", "t10k"):
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            head = np.array([0x800 + array.ndim, *array.shape], ">i4").tobytes()
            (raw / f"{part}-{kind}-ubyte").write_bytes(head + array.tobytes())
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def restore_main_module(monkeypatch):
    """Streamlit's AppTest replaces `__main__` with the page, which spawned processes would run."""
    monkeypatch.setitem(sys.modules, "__main__", MAIN_MODULE)
