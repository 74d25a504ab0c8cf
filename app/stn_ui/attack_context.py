"""What both modes of the Attack page share: the image, its certificate and earlier attacks."""

from dataclasses import dataclass

from streamlit.delta_generator import DeltaGenerator

from stn_core.attacks.comparison import DefenseComparison
from stn_core.attacks.defenses import Defense
from stn_core.attacks.plan import AttackPlan
from stn_core.certificates.certificate import Certificate
from stn_core.data.base import hash_pixels
from stn_core.data.images import to_input_tensor
from stn_core.server_config import get_server_config
from stn_ui import markup, resources
from stn_ui.attack_settings import get_default_steps
from stn_ui.experiment import Experiment
from stn_ui.frames import FrameTimer
from stn_ui.picker import SelectedImage
from stn_ui.session_cache import get_or_compute, get_vote_cache

FRAME_SECONDS = 0.2


@dataclass(frozen=True)
class AttackContext:
    """One visitor's attacks on the experiment's image.

    Attributes:
        experiment: The shared settings.
        image: The selected image.
        image_hash: A digest of its pixels, for cache keys.
        certificate: Its certificate under Gaussian noise, from the same votes as on Explore.
        comparison: The attacks on it so far.
    """

    experiment: Experiment
    image: SelectedImage
    image_hash: str
    certificate: Certificate
    comparison: DefenseComparison

    def describe_image(self) -> str:
        """Return sentences that identify the image, and say what may surprise about it here."""
        sentences = [self.image.description, self.image.warning]
        if self.experiment.noise != "gaussian":
            sentences.append("This page smooths with Gaussian noise, not with Laplace noise.")
        return " ".join(filter(None, sentences))

    def get_original_label(self, defense: Defense) -> int | None:
        """Return the label of `defense` for the unperturbed image. None is an abstention."""
        if defense.sigma:
            return self.certificate.label

        def predict_label() -> int:
            predictor = self.comparison.build_predictor(defense, AttackPlan(sigma=0))
            return predictor.predict_labels(self.comparison.x[None])[0]

        return get_or_compute(("original label", self.image_hash, defense), predict_label)


def create_base_plan(experiment: Experiment) -> AttackPlan:
    """Return the default attack settings for the experiment's model, within the server's limits."""
    config, is_large = get_server_config(), resources.is_large(experiment.model)
    return AttackPlan(
        sigma=experiment.sigma,
        steps=get_default_steps(experiment.model),
        samples=4 if is_large else 16,
        n=config.limit_votes(100 if is_large else 1000),
        seed=experiment.seed,
    )


def load_attack_context(
    experiment: Experiment, image: SelectedImage, progress_slot: DeltaGenerator
) -> AttackContext:
    """Load the model and certify `image`, showing the progress of both in `progress_slot`."""
    with progress_slot:
        votes = get_vote_cache(
            experiment.model, image.pixels, experiment.sigma, "gaussian", experiment.seed
        )
    timer = FrameTimer(FRAME_SECONDS, delay=FRAME_SECONDS)
    for vote_count in votes.sample_votes(experiment.n):
        if timer.request_frame():
            text = f"Certifying the original: {vote_count:,} of {experiment.n:,} votes"
            progress_slot.html(markup.format_progress(text, vote_count / experiment.n))
    image_hash = hash_pixels(image.pixels)
    device = get_server_config().device
    comparison = get_or_compute(
        ("attacks", image_hash),
        lambda: DefenseComparison(to_input_tensor(image.pixels), resources.get_model, device),
        size=4 * image.pixels.size,
    )
    certificate = votes.certify_prefix(experiment.n, experiment.confidence)
    return AttackContext(experiment, image, image_hash, certificate, comparison)
