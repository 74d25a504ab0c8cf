"""Serializes a certificate with everything that is needed to reproduce it."""

import base64
import io
from typing import Any

import numpy as np

from stn_core import __version__
from stn_core.certificates.certificate import Certificate
from stn_core.data.base import Pixels, scale_to_unit_range
from stn_core.data.images import to_png
from stn_core.models.card import Card

_FORMAT_VERSION = 1


def serialize_certificate(
    certificate: Certificate, card: Card, pixels: Pixels, base_label: int
) -> dict[str, Any]:
    """Convert a certificate to the JSON object that docs/formats.md describes.

    Args:
        certificate: The certificate.
        card: The card of the model that voted.
        pixels: The certified model input: CHW, uint8 or floats in [0, 1].
        base_label: The base classifier's label for that input without noise.

    Returns:
        A dictionary for `json.dumps`.
    """
    return {
        "format": _FORMAT_VERSION,
        **certificate.to_dict(),
        "class": None if certificate.label is None else card.classes[certificate.label],
        "base_label": base_label,
        "base_class": card.classes[base_label],
        "model": card.name,
        "sha256": card.sha256,
        "version": __version__,
        **{key: base64.b64encode(file).decode() for key, file in _encode_input(pixels).items()},
    }


def _encode_input(pixels: Pixels) -> dict[str, bytes]:
    """Encode `pixels` as a PNG, and also as a .npy file if 8 bits cannot hold them exactly."""
    files, values = {"input_png": to_png(pixels)}, scale_to_unit_range(pixels)
    if not np.array_equal(values, scale_to_unit_range((255 * values).round().astype(np.uint8))):
        np.save(buffer := io.BytesIO(), values)
        files["input_npy"] = buffer.getvalue()
    return files
