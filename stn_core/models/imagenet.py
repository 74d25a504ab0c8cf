"""ImageNet's class names and WordNet ids."""

from collections.abc import Sequence
from functools import cache
from typing import Any


def get_wordnet_ids() -> tuple[str, ...]:
    """Return the ids, such as n02123045, that name ImageNet-1k's directories, in class order."""
    return tuple(_load_imagenet_info("imagenet-1k").label_names())


def get_class_names(subset: str = "imagenet-1k") -> tuple[str, ...]:
    """Return the first WordNet lemma of each class of `subset`, which is named as in timm."""
    info = _load_imagenet_info(subset)
    return tuple(info.index_to_description(i).partition(",")[0] for i in range(info.num_classes()))


def is_imagenet(classes: Sequence[str]) -> bool:
    """Check that `classes` are ImageNet-1k's, in the standard order.

    Args:
        classes: A model's class names, as timm, torchvision or transformers spells them.

    Returns:
        Whether every name contains the first WordNet lemma of the class at its index.
    """
    return len(classes) == 1000 and all(
        lemma.casefold() in name.replace("_", " ").casefold()
        for lemma, name in zip(get_class_names(), classes, strict=True)
    )


@cache
def _load_imagenet_info(subset: str) -> Any:
    from timm.data.imagenet_info import ImageNetInfo

    return ImageNetInfo(subset)
