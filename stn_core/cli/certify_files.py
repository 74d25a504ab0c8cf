"""The work of `stn certify`. It imports torch, so the command loads it only when it runs."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import torch
from torch import Tensor

from stn_core import smoothing
from stn_core.certificates.certificate import Certificate
from stn_core.certificates.sample_size import decide_radius
from stn_core.data.image_kind import detect_image_kind
from stn_core.data.images import read_image
from stn_core.errors import InputError
from stn_core.models.base import BaseClassifier
from stn_core.models.card import Card
from stn_core.models.spec import ExternalModelSpec
from stn_core.models.storage import load_model
from stn_core.paths import PRETRAINED
from stn_core.reporting import messages
from stn_core.reporting.certificate_json import serialize_certificate
from stn_core.sampling.sampler import get_sampler
from stn_core.validation import Noise, Precision

DEFAULT_MODELS = {"digit": "mnist-stn", "thumbnail": "cifar10-stn", "photo": "imagenet-stn"}


@dataclass(frozen=True)
class CertifyJob:
    """The validated options of `stn certify`. A `model` of None is chosen for each image."""

    model: str | None
    spec: ExternalModelSpec
    sigma: float
    n: int
    confidence: float
    radius: float | None
    noise: Noise
    seed: int
    precision: Precision
    device: str | None


def print_certificates(paths: Sequence[Path], job: CertifyJob, as_json: bool) -> bool:
    """Certify image files in order. A file that cannot be read is reported and skipped.

    Args:
        paths: The image files.
        job: The model and the settings.
        as_json: Whether to print JSON lines in place of sentences.

    Returns:
        Whether every file was certified.
    """
    models = {job.model: _load_model(job.model, job)} if job.model else {}
    certified_count = 0
    for name, group in groupby(_read_images(paths, job, models), itemgetter(0)):
        card = models[name].card
        for path, image, certificate, base_label in _certify_images(models[name], group, job):
            if as_json:
                report = _format_json(path, image, certificate, base_label, card, job)
            else:
                report = _format_text(path, certificate, base_label, card, job)
            print(report, flush=True)
            certified_count += 1
    return certified_count == len(paths)


def _load_model(source: str | Path, job: CertifyJob) -> BaseClassifier:
    model = load_model(source, **job.spec)
    if note := model.card.describe_mismatch(job.sigma, job.noise):
        print(f"Note: {note}", file=sys.stderr)
    return model


def _read_images(
    paths: Sequence[Path], job: CertifyJob, models: dict[str, BaseClassifier]
) -> Iterator[tuple[str, Path, Tensor]]:
    """Yield each readable image with its model's name, and add that model to `models`."""
    for path in paths:
        try:
            name = job.model or DEFAULT_MODELS[detect_image_kind(path)]
            if name not in models:
                models[name] = _load_model(PRETRAINED / name, job)
            yield name, path, read_image(path, models[name])
        except InputError as error:
            print(f"Error: {path}: {error}", file=sys.stderr)


def _certify_images(
    model: BaseClassifier, items: Iterable[tuple[str, Path, Tensor]], job: CertifyJob
) -> Iterator[tuple[Path, Tensor, Certificate, int]]:
    """Yield each image with its certificate and its base label."""
    engine_options = smoothing.EngineOptions(precision=job.precision, device=job.device)
    sampler = get_sampler(model, model.card.input_shape, **engine_options)
    items = iter(items)
    # The images of a chunk share the forward pass for their base labels, and keep all cores busy.
    while chunk := list(islice(items, sampler.engine.batch_size)):
        _, paths, images = zip(*chunk, strict=True)
        base_labels = sampler.predict_base_labels(torch.stack(images))
        requests = (
            smoothing.build_request(image, job.sigma, job.n, job.confidence, job.noise, job.seed)
            for image in images
        )
        certificates = smoothing.iter_certificates(sampler, requests, job.confidence)
        if (radius := job.radius) is not None:
            certificates = (
                smoothing.sample_until_decided(sampler, request, radius, job.confidence)[1]
                for request in requests
            )
        yield from zip(paths, images, certificates, base_labels, strict=True)


def _format_json(
    path: Path,
    image: Tensor,
    certificate: Certificate,
    base_label: int,
    card: Card,
    job: CertifyJob,
) -> str:
    report: dict[str, object] = {"image": str(path)}
    if job.radius is not None:
        report |= {"asked": job.radius, "reached": decide_radius(certificate, job.radius)}
    return json.dumps(report | serialize_certificate(certificate, card, image.numpy(), base_label))


def _format_text(
    path: Path, certificate: Certificate, base_label: int, card: Card, job: CertifyJob
) -> str:
    lines = [str(path)]
    if job.radius is not None:
        lines.append(messages.format_radius_decision(certificate, job.radius))
    lines.append(messages.format_certificate(certificate, card.classes))
    lines.append(messages.format_base_prediction(certificate, base_label, card.classes))
    if certificate.label is not None:
        lines.append(messages.format_certificate_details(certificate))
    lines.append(messages.format_provenance(certificate, card.name, len(card.classes)))
    return "\n  ".join(lines)
