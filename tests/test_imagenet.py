"""The ImageNet models, whose backbone is downloaded from the hub."""

import shutil

import pytest
import timm
import torch
import torch.nn.functional as F

import stn_core as stn
from stn_core.models.backbones import get_backbone_spec
from stn_core.models.card import read_card
from stn_core.models.download import get_verified_backbone_path
from stn_core.models.noise_adapted_vit import NoiseAdaptedViT, _prune_tokens, estimate_sigma
from tests.toys import GALLERY

PHOTOS = GALLERY / "photos"
BASE = read_card("imagenet-plain").base


@pytest.fixture(scope="module")
def model():
    return stn.load_model("imagenet-stn")


@pytest.fixture(scope="module")
def coffee(model):
    return stn.read_image(PHOTOS / "photo-coffee.jpg", model)


@pytest.mark.parametrize("size", [224, 176])
@torch.no_grad()
def test_backbone_without_pruning_matches_timm(size, coffee):
    unpruned = BASE.model_copy(update={"side": size, "kept_patches": {}})
    path = get_verified_backbone_path(BASE)
    model = NoiseAdaptedViT(unpruned, path).eval()
    reference = timm.create_model(
        BASE.name, True, pretrained_cfg_overlay={"file": path}, img_size=size
    )
    resized = F.interpolate(((coffee - model.mean) / model.std)[None], size, mode="bicubic")
    assert torch.allclose(model(coffee[None]), reference.eval()(resized), atol=1e-3)


@pytest.mark.parametrize("name", ["imagenet-stn", "imagenet-plain-vitb"])
def test_backbone_spec_matches_timm(name):
    backbone = read_card(name).base
    with torch.device("meta"):
        reference = timm.create_model(backbone.name)
    spec, config = get_backbone_spec(backbone.name), reference.pretrained_cfg
    assert (spec.mean, spec.std) == (config["mean"], config["std"])
    assert spec.num_heads == reference.blocks[0].attn.num_heads


@torch.no_grad()
def test_pruning_keeps_patches_with_most_attention(model):
    tokens = torch.randn(2, 20, 384, generator=torch.Generator().manual_seed(0))
    block = model.base.blocks[3]
    q, k, _ = block.attn.qkv(block.norm1(tokens)).unflatten(-1, (3, 6, 64)).permute(2, 0, 3, 1, 4)
    attention = (q[:, :, :1] @ k[:, :, 1:].mT / 8).softmax(-1).mean(1)[:, 0]
    for kept, row, weights in zip(_prune_tokens(tokens, block, 5), tokens, attention, strict=True):
        assert torch.equal(kept, row[[0, *(1 + weights.topk(5).indices).tolist()]])


@torch.no_grad()
def test_adapters_affect_only_noisy_photos(model, coffee):
    noise = torch.randn(4, *coffee.shape, generator=torch.Generator().manual_seed(0))
    assert estimate_sigma(coffee + 0.5 * noise) == pytest.approx([0.5] * 4, rel=0.03)
    plain, batch = stn.load_model("imagenet-plain"), torch.cat([coffee[None], coffee + 0.5 * noise])
    adapted, baseline = model(batch).softmax(1), plain(batch).softmax(1)
    assert torch.allclose(adapted[0], baseline[0], atol=0.01)
    label = int(adapted[0].argmax())
    assert adapted[1:, label].mean() > baseline[1:, label].mean()


def test_photo_is_certified_with_correct_class(model, coffee):
    certificate = stn.certify(model, coffee, sigma=0.25, n=20, seed=0, precision="float32")
    assert model.card.classes[certificate.label] == "espresso"


def test_wordnet_directories_train_and_evaluate(tmp_path):
    for directory, photo in (("n07920052", "coffee"), ("tabby", "cat")):
        (tmp_path / "photos" / directory).mkdir(parents=True)
        shutil.copy(PHOTOS / f"photo-{photo}.jpg", tmp_path / "photos" / directory)
    data = str(tmp_path / "photos")
    plan = stn.Plan(
        data=data, recipe="stability", start_from="imagenet-plain", epochs=1, measure_on=data
    )
    card = stn.train(plan, tmp_path / "m")
    assert (card.format, card.base, card.accuracy.images) == (2, BASE, 2)
    assert (tmp_path / "m" / "model.safetensors").stat().st_size < 2e6
    stn.evaluate(
        stn.load_model(tmp_path / "m"),
        data,
        tmp_path / "a.tsv",
        sigma=0.1,
        n=5,
        precision="float32",
    )
    assert stn.read_records(tmp_path / "a.tsv")[0].label.tolist() == [967, 281]
