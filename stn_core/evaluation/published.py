"""Published results, for comparison with our records. None of these figures comes from our code."""

from dataclasses import dataclass
from typing import Literal

from stn_core.validation import Noise

# The paper is Li et al. 2019. Extra data includes pretraining and diffusion models.
Category = Literal["paper", "later", "extra_data"]


@dataclass(frozen=True)
class PublishedResult:
    """One method's published accuracy on one data set.

    Attributes:
        name: The method and its source.
        data: The data set, named as on a model card.
        noise: The noise that certifies the same norm as this method.
        points: The percentage of test images that are certified, or correct under attack, by
            radius or attack size.
        protocol: How the figures were obtained. Show it wherever they are shown.
        category: Which results it is comparable with.
    """

    name: str
    data: str
    noise: Noise
    points: dict[float, float]
    protocol: str
    category: Category = "later"


_TABLE_1 = "Li et al. 2019, Table 1: Rényi bound, 95% Sison-Glaz intervals, accuracy × 0.95"
_DETERMINISTIC = "A deterministic certificate, as quoted in Table 1 of Li et al. 2019"
_LATER_PROTOCOL = (
    "Cohen's bound, n = 100,000, 99.9%, 10,000 images, best of three {}s, one for each σ"
)
_LEADERBOARD = "radii 0.25 and 1 as listed in the leaderboard of Li, Xie and Li's SoK"
_VALIDATION_SET = "On ImageNet's validation set, which is harder than our photos"

PAPER_STN = {
    data: PublishedResult("STN (Li et al. 2019)", data, "gaussian", points, _TABLE_1, "paper")
    for data, points in {
        "mnist": {0: 98.9, 1.58: 69.0},
        "cifar10": {0: 80.5, 36 / 255: 65.6},
    }.items()
}
_WONG_RESULTS = (
    ("single", "mnist", {0: 88.2, 1.58: 43.5}),
    ("single", "cifar10", {0: 61.2, 36 / 255: 53.0}),
    ("cascade", "mnist", {0: 81.4, 1.58: 74.6}),
    ("cascade", "cifar10", {0: 68.8, 36 / 255: 58.7}),
)
_LATER_SETTINGS = (
    ("mnist", (1.0, 1.5, 2.0), "LeNet"),
    ("cifar10", (0.25, 0.5, 1.0), "ResNet-110"),
)
_LATER_RESULTS = {
    "Gaussian (Cohen et al. 2019)": ((89.8, 67.8, 32.5), (61.2, 42.8, 22.1)),
    "Stability loss (Jeong and Shin's run)": ((90.8, 69.2, 33.4), (58.9, 42.9, 23.8)),
    "Consistency (Jeong and Shin 2020)": ((92.9, 78.3, 41.7), (67.6, 58.1, 36.2)),
    "SmoothAdv (Jeong et al.'s run)": ((92.9, 81.1, 43.3), (65.6, 57.0, 33.7)),
    "SmoothMix (Jeong et al. 2021)": ((91.5, 81.2, 44.8), (67.9, 57.9, 36.7)),
    "CAT-RS (Jeong et al. 2023)": ((92.8, 82.5, 47.2), (68.1, 58.8, 38.5)),
}
# Name, data set, points and protocol, by category.
_OTHER_RESULTS: dict[Category, list[tuple[str, str, dict[float, float], str]]] = {
    "later": [
        (
            "SmoothAdv (Salman et al. 2019)",
            "cifar10",
            {0.25: 73, 0.5: 58, 1.0: 38},
            "From its own paper: at each radius, the best of many training settings",
        ),
        (
            "ResNet-50 trained without noise (Salman et al. 2020)",
            "imagenet",
            {0.25: 32, 0.5: 4, 1.0: 0},
            _VALIDATION_SET,
        ),
        (
            "ResNet-50 behind a denoiser (Salman et al. 2020)",
            "imagenet",
            {0.25: 50, 0.5: 33, 1.0: 14},
            _VALIDATION_SET,
        ),
        (
            "ResNet-50 trained with noise (Cohen et al. 2019)",
            "imagenet",
            {0.5: 49, 1.0: 37},
            _VALIDATION_SET,
        ),
    ],
    "extra_data": [
        (
            "SmoothAdv with extra data (Salman et al. 2019)",
            "cifar10",
            {0.25: 81, 0.5: 63, 1.0: 40},
            f"With pretraining and unlabeled data; {_LEADERBOARD}",
        ),
        (
            "Diffusion denoising (Carlini et al. 2023)",
            "cifar10",
            {0.25: 79.3, 1.0: 36.4},
            f"A diffusion model before the classifier; {_LEADERBOARD}",
        ),
        (
            "Diffusion classifiers (Chen et al. 2024)",
            "cifar10",
            {0.25: 80, 0.5: 70},
            "Lower limits: the paper's abstract says “over 80%” and “over 70%”",
        ),
        (
            "Diffusion denoising (Carlini et al. 2023)",
            "imagenet",
            {0.5: 71},
            f"{_VALIDATION_SET}; a diffusion model before the classifier",
        ),
    ],
}

PUBLISHED = (
    *PAPER_STN.values(),
    *(
        PublishedResult(
            f"Wong et al. 2018, {variant}", data, "gaussian", points, _DETERMINISTIC, "paper"
        )
        for variant, data, points in _WONG_RESULTS
    ),
    *(
        PublishedResult(
            name,
            data,
            "gaussian",
            dict(zip(radii, percentages, strict=True)),
            _LATER_PROTOCOL.format(network),
        )
        for name, rows in _LATER_RESULTS.items()
        for (data, radii, network), percentages in zip(_LATER_SETTINGS, rows, strict=True)
    ),
    *(
        PublishedResult(name, data, "gaussian", points, protocol, category)
        for category, rows in _OTHER_RESULTS.items()
        for name, data, points, protocol in rows
    ),
    PublishedResult(
        "Teng et al. 2020",
        "cifar10",
        "laplace",
        {0.5: 61, 1.0: 39, 2.0: 16},
        "Laplace noise, as quoted by Yang et al. 2020",
    ),
)

# Accuracy under attack, from the leaderboard of TRADES's repository. TRADES uses no noise.
PUBLISHED_TRADES = {
    data: PublishedResult("TRADES (Zhang et al. 2019)", data, "gaussian", points, protocol)
    for data, points, protocol in (
        ("mnist", {0: 99.48, 0.3: 96.07}, "a small CNN, clean and under PGD-40 at ℓ∞ 0.3"),
        ("cifar10", {0: 84.92, 0.031: 56.61}, "a WRN-34-10, clean and under PGD-20 at ℓ∞ 0.031"),
    )
}


def find_published_results(data: str, noise: Noise) -> list[PublishedResult]:
    """Return the published certified accuracies for the data set `data`, in the norm of `noise`."""
    return [result for result in PUBLISHED if (result.data, result.noise) == (data, noise)]
