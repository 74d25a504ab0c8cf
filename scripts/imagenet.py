"""Regenerate the cards of the untrained imagenet models: `python -m scripts.imagenet`.

Accuracy is measured on photos/test in the data directory, which docs/results.md describes.
"""

import torch

import stn_core as stn
from stn_core.data.datasets import as_dataset
from stn_core.models.card import Accuracy, BackboneConfig, Card
from stn_core.models.download import get_verified_backbone_path
from stn_core.models.imagenet import get_class_names
from stn_core.models.noise_adapted_vit import NoiseAdaptedViT
from stn_core.models.storage import save_model
from stn_core.paths import PRETRAINED, get_data_directory
from stn_core.sampling.devices import choose_device
from stn_core.training.data import load_tensors
from stn_core.training.measure import build_fast_forward, measure_accuracy

PHOTOS = "photos/test"
# Of the settings that reach 60 votes per second on two cores, this `side` and `kept_patches` had
# the highest accuracy on the training photos.
SMALL = BackboneConfig(
    name="deit_small_patch16_224.fb_in1k",
    sha256="1e747b4a8d0df2cfbd3c450e8c97685d867448ab0c2ddbfb34b6885f5cb23e5b",
    side=176,
    kept_patches={3: 88, 7: 56},
)
LARGE = BackboneConfig(
    name="vit_base_patch16_224.augreg2_in21k_ft_in1k",
    sha256="32aa17d6e17b43500f531d5f6dc9bc93e56ed8841b8a75682e1bb295d722405b",
    side=224,
    kept_patches={},
)


def write_card(name: str, base: BackboneConfig, accuracy: Accuracy | None = None) -> None:
    """Write pretrained/`name`/card.json, for the backbone `base` without trained modules."""
    card = Card(
        format=2,
        name=name,
        data="imagenet",
        classes=get_class_names(),
        input_shape=(3, 224, 224),
        style="photo",
        layers=(),
        recipe="plain",
        noise="gaussian",
        sigma_range=(0, 0),
        commands=(),
        sha256=base.sha256,
        activation_limits=(),
        accuracy=accuracy,
        base=base,
    )
    (PRETRAINED / name).mkdir(exist_ok=True)
    save_model(PRETRAINED / name, b"", card)


@torch.inference_mode()
def main() -> None:
    write_card("imagenet-plain-vitb", LARGE)
    write_card("imagenet-plain", SMALL)
    device = choose_device()
    model = stn.load_model("imagenet-plain").to(device)
    images, labels = load_tensors(as_dataset(get_data_directory() / PHOTOS, model.card), device)
    accuracy = measure_accuracy(model, images, labels, "gaussian", PHOTOS)
    write_card("imagenet-plain", SMALL, accuracy=accuracy)

    unpruned = NoiseAdaptedViT(
        SMALL.model_copy(update={"side": 224, "kept_patches": {}}),
        get_verified_backbone_path(SMALL),
    )
    forward = build_fast_forward(unpruned.eval(), model.card.input_shape, device, 10)
    correct = torch.cat([forward(batch / 255).argmax(1) for batch in images.split(100)]) == labels
    print(f"{SMALL.name} at full size, with every patch: {correct.float().mean():.1%} clean")


if __name__ == "__main__":
    main()
