"""The models, records and limits of an app server. Visitors cannot change any of them.

`stn app` passes the configuration to the app as JSON in the environment variable `STN_OFFER`.
"""

import json
import os
from dataclasses import dataclass, field, fields
from functools import cache
from itertools import chain, count
from typing import TYPE_CHECKING

import stn_core as stn
from stn_core.errors import InputError
from stn_core.models.card import shipped_models
from stn_core.models.spec import ExternalModelSpec
from stn_core.validation import MAX_VOTES, check_integer_range

if TYPE_CHECKING:
    from stn_core.models.base import BaseClassifier

CONFIG_ENVIRONMENT_VARIABLE = "STN_OFFER"
_DEFAULT_PRETRAINED_MODEL = "cifar10-stn"
_MAX_STEPS = 1_000_000


@dataclass(frozen=True)
class ServerConfig:
    """The value of `STN_OFFER`.

    Attributes:
        models: The custom models, each named as for `load_model`.
        details: The keywords of `load_model`: a list with an entry for each of `models`, or one
            entry alone if there is one model.
        records: The paths of record files.
        max_votes: The most votes that one result on a page may draw.
        max_steps: The most steps that one attack may take.
        device: The device that votes, or None for the default.
    """

    models: list[str] = field(default_factory=list)
    details: ExternalModelSpec | list[ExternalModelSpec] = field(default_factory=list)
    records: list[str] = field(default_factory=list)
    max_votes: int = 100_000
    max_steps: int = 200
    device: str | None = None

    def __post_init__(self) -> None:
        check_integer_range("max_votes", self.max_votes, 1, MAX_VOTES)
        check_integer_range("max_steps", self.max_steps, 1, _MAX_STEPS)
        if len(self.model_specs) != len(self.models):
            raise InputError(
                f"Expected one entry of details for each of {len(self.models)} models, "
                f"got {len(self.model_specs)}."
            )

    @property
    def model_specs(self) -> list[ExternalModelSpec]:
        """The keywords of `load_model` for each of `models`."""
        if not self.details:
            return [ExternalModelSpec() for _ in self.models]
        return self.details if isinstance(self.details, list) else [self.details]

    def limit_votes(self, vote_count: int) -> int:
        """Return `vote_count`, or `max_votes` if that is smaller."""
        return min(vote_count, self.max_votes)

    def limit_steps(self, step_count: int) -> int:
        """Return `step_count`, or `max_steps` if that is smaller."""
        return min(step_count, self.max_steps)


@cache
def get_server_config() -> ServerConfig:
    """Parse `STN_OFFER`, once per process.

    Returns:
        The configuration, with defaults for the keys that are absent.
    """
    text = os.environ.get(CONFIG_ENVIRONMENT_VARIABLE) or "{}"
    try:
        return ServerConfig(**json.loads(text))
    except (json.JSONDecodeError, TypeError):
        keys = ", ".join(each.name for each in fields(ServerConfig))
        raise InputError(
            f"{CONFIG_ENVIRONMENT_VARIABLE} must be a JSON object with keys from {keys}, "
            f"got {text}."
        ) from None


@cache
def load_custom_models() -> dict[str, "BaseClassifier"]:
    """Load the configuration's models, once per process.

    Returns:
        The models by the names on their cards. A name that a pretrained or an earlier model
        already has gets a number, as in "resnet18-2".
    """
    config, pretrained = get_server_config(), shipped_models()
    models: dict[str, BaseClassifier] = {}
    for source, spec in zip(config.models, config.model_specs, strict=True):
        model = stn.load_model(source, **spec)
        names = chain([model.card.name], (f"{model.card.name}-{number}" for number in count(2)))
        models[next(name for name in names if name not in models and name not in pretrained)] = (
            model
        )
    return models


def get_default_model_name() -> str:
    """Return the name of the model that the app opens with: the first custom one, if any."""
    return next(iter(load_custom_models()), _DEFAULT_PRETRAINED_MODEL)
