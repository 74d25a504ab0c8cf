"""The smoothed classifier as a module, for batches of images."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from stn_core.certificates.certificate import Certificate
from stn_core.errors import InputError
from stn_core.sampling.sampler import Sampler, SampleRequest, get_sampler
from stn_core.smoothing import EngineOptions, build_request, iter_certificates, validate_image
from stn_core.validation import Noise, Precision, check_noise

ImageBatch = Tensor | Sequence[Tensor]
_DEFAULT_CONFIDENCE = 0.95


class SmoothedClassifier(nn.Module):
    """Predicts the class that `model` returns most often under noise.

    A certificate is about this classifier, not about `model`, so this is the module to deploy.
    Its predictions and certificates come from one engine, which is rebuilt when `model` changes.
    It has no gradients; `stn.attack` estimates them.

    Args:
        model: The base classifier: maps a batch of inputs in [0, 1] to class scores.
        sigma: Standard deviation of the noise.
        noise: "gaussian" certifies an ℓ2 radius, "laplace" an ℓ1 radius.
        precision: The arithmetic of the engine that votes.
        device: Where the votes are computed. By default, CUDA if available.
        batch_size: Noisy copies per forward pass. By default, chosen for the device.
    """

    def __init__(
        self,
        model: nn.Module,
        sigma: float,
        *,
        noise: Noise = "gaussian",
        precision: Precision = "auto",
        device: str | torch.device | None = None,
        batch_size: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise InputError(
                f"model must be a torch.nn.Module, got {type(model).__name__}. "
                "For a name, use load_model(name)."
            )
        check_noise(sigma, noise)
        self.model, self.sigma, self.noise = model, sigma, noise
        self.engine_options = EngineOptions(
            precision=precision, device=device, batch_size=batch_size
        )

    def forward(self, images: ImageBatch, n: int = 1000, *, seed: int | None = None) -> Tensor:
        """Estimate each class's vote probability.

        Args:
            images: A batch, or a sequence of inputs of one shape, with values in [0, 1].
            n: Number of votes for each image.
            seed: Seed of every image's noise. By default, each image gets an unpredictable one.

        Returns:
            The vote fractions, of shape (batch, classes), on the device of `images`.
        """
        sampler = self._get_sampler(images)
        fractions = torch.empty(len(images), sampler.num_classes)
        requests = self._iter_requests(images, n, _DEFAULT_CONFIDENCE, seed)
        for index, counts in enumerate(sampler.sample_counts(requests)):
            fractions[index] = torch.tensor(counts) / n
        return fractions.to(torch.as_tensor(images[0]).device)

    def predict(
        self,
        images: ImageBatch,
        n: int = 1000,
        confidence: float = 0.999,
        *,
        seed: int | None = None,
    ) -> list[int | None]:
        """Predict the smoothed classifier's labels.

        For each image, the probability of returning any other label is at most 1 − `confidence`.

        Args:
            confidence: See above. The other arguments are those of `forward`.

        Returns:
            A class index for each image, or None where `certify` would abstain.
        """
        return [each.label for each in self._iter_certificates(images, n, confidence, seed)]

    def certify(
        self,
        images: ImageBatch,
        n: int = 1000,
        confidence: float = _DEFAULT_CONFIDENCE,
        *,
        seed: int | None = None,
    ) -> list[Certificate]:
        """Certify each image by the fixed-n rule, with the guarantee of `stn.certify`.

        Args:
            confidence: One minus the probability that a given certificate is false. The other
                arguments are those of `forward`.

        Returns:
            A certificate for each image. `stn.certify` with its seed reproduces it.
        """
        return list(self._iter_certificates(images, n, confidence, seed))

    def extra_repr(self) -> str:
        return f"sigma={self.sigma:g}, noise={self.noise!r}"

    def _iter_certificates(
        self, images: ImageBatch, n: int, confidence: float, seed: int | None
    ) -> Iterator[Certificate]:
        requests = self._iter_requests(images, n, confidence, seed)
        return iter_certificates(self._get_sampler(images), requests, confidence)

    def _iter_requests(
        self, images: ImageBatch, n: int, confidence: float, seed: int | None
    ) -> Iterator[SampleRequest]:
        for image in images:
            yield build_request(image, self.sigma, n, confidence, self.noise, seed)

    def _get_sampler(self, images: ImageBatch) -> Sampler:
        """Validate the shapes in `images`, and return the sampler for the current weights."""
        if not isinstance(images, Tensor | np.ndarray | list | tuple):
            raise InputError(
                f"images must be a batch or a list of tensors, got {type(images).__name__}."
            )
        min_ndim = 4 if hasattr(self.model, "card") else 2
        if isinstance(images, Tensor | np.ndarray) and images.ndim < min_ndim:
            raise InputError(
                f"images must have a batch dimension, got shape {tuple(images.shape)}. "
                "For one image, pass image[None]."
            )
        if invalid := [each for each in images if not isinstance(each, Tensor | np.ndarray)]:
            raise InputError(
                f"images must be tensors, got {type(invalid[0]).__name__}. "
                "For a file or a PIL image, use read_image(source, model)."
            )
        shapes = {tuple(image.shape) for image in images}
        if len(shapes) != 1:
            raise InputError(
                f"images must be one or more inputs of one shape, got shapes {sorted(shapes)}."
            )
        shape = tuple(validate_image(images[0]).shape)
        return get_sampler(self.model, shape, **self.engine_options)
