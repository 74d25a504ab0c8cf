"""Match the class names of a data set to a model's class indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from stn_core.errors import InputError
from stn_core.models.imagenet import get_wordnet_ids, is_imagenet


def match_class_names(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Find the model's class index for each name.

    Names are compared without regard to case or Unicode form. ImageNet's classes also match their
    WordNet ids. If any name is not a class name, all of them must be class indices.

    Args:
        names: The names of the class directories.
        classes: The model's class names.

    Returns:
        An index into `classes` for each of `names`.
    """
    keys, class_keys = list(map(_normalize_name, names)), list(map(_normalize_name, classes))
    indices, key_counts = {key: index for index, key in enumerate(class_keys)}, Counter(class_keys)
    if any(re.fullmatch(r"n\d{8}", key) for key in set(keys) - set(indices)) and is_imagenet(
        classes
    ):
        indices |= {wordnet_id: index for index, wordnet_id in enumerate(get_wordnet_ids())}
    if ambiguous := [name for name, key in zip(names, keys, strict=True) if key_counts[key] > 1]:
        raise InputError(
            f"More than one class is called {ambiguous[0]!r}, so that directory is ambiguous. "
            "Name the directories by class index."
        )
    unknown = [name for name, key in zip(names, keys, strict=True) if key not in indices]
    if not unknown:
        return [indices[key] for key in keys]
    if all(key.isdecimal() and int(key) < len(classes) for key in keys):
        return list(map(int, keys))
    listed = ", ".join(classes[:12]) + (", …" if len(classes) > 12 else "")
    raise InputError(
        f"The directory {unknown[-1]!r} names none of the model's classes: {listed}. Expected "
        f"class names, or class indices from 0 to {len(classes) - 1} for all directories."
    )


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()
