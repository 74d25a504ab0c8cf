"""Checkpoints and architectures from timm, torchvision, Lightning and Cohen et al.'s code."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import models, transforms
from torchvision.models.resnet import BasicBlock

import stn_core as stn
from tests.toys import GALLERY

TIMM_NAME = "test_resnet.r160_in1k"
COHEN_MEAN, COHEN_STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
UNPICKLED = []


class AttributeDict(dict):
    """The type of Lightning's hyperparameters."""


class Tripwire:
    def __reduce__(self):
        return record_unpickling, ()


def record_unpickling():
    UNPICKLED.append(True)


def create_images(*shape):
    return torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))


def add_prefix(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def load_checkpoint(name, content, directory, **spec):
    torch.save(content, directory / "checkpoint.pth.tar")
    return stn.load_model(name, weights=directory / "checkpoint.pth.tar", **spec)


def build_reference_cifar_resnet(block_count, num_classes=10):
    """The architecture of Cohen et al.'s checkpoints, from torchvision's blocks."""
    network = nn.Sequential()
    layers = {"conv1": nn.Conv2d(3, 16, 3, 1, 1, bias=False), "bn1": nn.BatchNorm2d(16)}
    layers["relu"] = nn.ReLU()
    for stage, (inputs, outputs) in enumerate([(16, 16), (16, 32), (32, 64)], 1):
        stride = outputs // inputs
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        first = BasicBlock(inputs, outputs, stride, nn.Sequential(*shortcut) if stage > 1 else None)
        rest = [BasicBlock(outputs, outputs) for _ in range(block_count - 1)]
        layers[f"layer{stage}"] = nn.Sequential(first, *rest)
    layers |= {"pool": nn.AvgPool2d(8), "flatten": nn.Flatten(), "fc": nn.Linear(64, num_classes)}
    for name, layer in layers.items():
        network.add_module(name, layer)
    return network.eval()


@pytest.fixture(scope="module")
def timm_network():
    return timm.create_model(TIMM_NAME, num_classes=3).eval()


@pytest.fixture(scope="module")
def large_photo():
    return Image.open(GALLERY / "photos" / "photo-cat.jpg").resize((683, 512))


CHECKPOINT_FORMATS = {
    "cohen": lambda s: {"epoch": 90, "arch": "x", "state_dict": add_prefix("1.module.", s)},
    "timm": lambda s: {"args": argparse.Namespace(lr=0.1), "state_dict": s, "metric": 9.0},
    "compiled": lambda s: {"model_state_dict": add_prefix("module._orig_mod.", s)},
    "macer": lambda s: {"net": add_prefix("module.", s)},
    "lightning": lambda s: {
        "state_dict": add_prefix("model_ema.", {k: v + 1 for k, v in s.items()})
        | add_prefix("model.", s)
        | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": AttributeDict(root=Path("data"), best=np.float64(1), x=Tripwire()),
    },
}


@pytest.mark.parametrize("checkpoint_format", CHECKPOINT_FORMATS)
def test_training_checkpoint_loads_with_its_class_count(checkpoint_format, timm_network, tmp_path):
    content = CHECKPOINT_FORMATS[checkpoint_format](timm_network.state_dict())
    model, images = (
        load_checkpoint(f"timm:{TIMM_NAME}", content, tmp_path),
        create_images(3, 64, 64),
    )
    config = timm_network.pretrained_cfg
    normalize = transforms.Normalize(config["mean"], config["std"])
    assert torch.equal(model(images), timm_network(normalize(images)))
    assert model.card.classes == ("0", "1", "2")
    assert not UNPICKLED


def test_pickled_object_is_never_run(tmp_path):
    for use_zip in (True, False):
        torch.save(Tripwire(), tmp_path / "w.pt", _use_new_zipfile_serialization=use_zip)
        with pytest.raises(stn.InputError, match="never loaded"):
            stn.load_model("cifar_resnet20", weights=tmp_path / "w.pt")
    assert not UNPICKLED


def test_layer_outside_the_prefix_is_rejected(timm_network, tmp_path):
    content = add_prefix("backbone.", timm_network.state_dict()) | {"head.weight": torch.eye(3)}
    with pytest.raises(stn.InputError, match=r"(?s)does not fit.*head\.weight"):
        load_checkpoint(f"timm:{TIMM_NAME}", content, tmp_path)


@pytest.mark.parametrize(("name", "block_count"), [("cifar_resnet20", 3), ("cifar_resnet110", 18)])
def test_cifar_resnet_matches_reference(name, block_count, tmp_path):
    reference = nn.Sequential(
        transforms.Normalize(COHEN_MEAN, COHEN_STD), build_reference_cifar_resnet(block_count)
    )
    # Their checkpoints predate the ZIP format of torch.save.
    content = {"epoch": 90, "arch": name, "state_dict": reference.state_dict()}
    torch.save(content, tmp_path / "w.pth.tar", _use_new_zipfile_serialization=False)
    model, images = stn.load_model(name, weights=tmp_path / "w.pth.tar"), create_images(3, 32, 32)
    assert torch.allclose(model(images), reference(images), rtol=1e-4, atol=1e-5)
    assert model.card.classes[3] == "cat"


def test_saved_normalization_layer_is_applied(tmp_path):
    reference, images = build_reference_cifar_resnet(3, num_classes=100), create_images(3, 32, 32)
    content = {"0.means": torch.full((3,), 0.25), "0.sds": torch.full((3,), 0.5)}
    content |= add_prefix("1.", reference.state_dict())
    model = load_checkpoint("cifar_resnet20", content, tmp_path)
    assert torch.allclose(model(images), reference((images - 0.25) / 0.5), atol=1e-5)
    with pytest.raises(stn.InputError, match="normalization layer with mean"):
        load_checkpoint("cifar_resnet20", content, tmp_path, mean=[0])


def test_torchvision_head_gets_class_count_from_weights(tmp_path):
    state = models.resnet18(num_classes=3).state_dict()
    model = load_checkpoint("resnet18", state, tmp_path, classes=["a", "b", "c"])
    assert torch.equal(model.network.fc.weight, state["fc.weight"])


def test_torchvision_model_gets_its_preprocessing_and_names(large_photo, tmp_path):
    original = models.shufflenet_v2_x0_5().eval()
    model = load_checkpoint("shufflenet_v2_x0_5", original.state_dict(), tmp_path)
    x = stn.read_image(large_photo, model)[None]
    preprocess = models.ShuffleNet_V2_X0_5_Weights.DEFAULT.transforms
    assert torch.allclose(model(x), original(preprocess(resize_size=224)(x)), atol=1e-6)
    assert ((x - model.mean) / model.std - preprocess()(large_photo)).abs().max() < 0.02
    assert model.card.classes[281] == "tabby"


def test_timm_model_gets_its_preprocessing_and_names(large_photo, tmp_path):
    original = timm.create_model(TIMM_NAME)
    model = load_checkpoint(f"timm:{TIMM_NAME}", original.state_dict(), tmp_path)
    assert (model.card.input_shape, model.card.classes[281]) == ((3, 160, 160), "tabby")
    assert model.card.resize.crop_fraction == 0.95
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(original))
    for photo in (large_photo, large_photo.rotate(90, expand=True)):
        x = stn.read_image(photo, model)
        assert ((x - model.mean) / model.std - preprocess(photo)).abs().max() < 0.02
    assert torch.equal(stn.read_image(x, model), x)


def test_inception_keeps_transform_input(tmp_path):
    original = models.inception_v3(transform_input=True, init_weights=False).eval()
    original.fc = nn.Linear(2048, 3)  # the auxiliary head keeps 1,000 classes
    model = load_checkpoint("inception_v3", original.state_dict(), tmp_path, shape=(3, 75, 75))
    images = create_images(3, 75, 75)
    assert model.network.transform_input
    assert torch.equal(model(images), original((images - model.mean) / model.std))
