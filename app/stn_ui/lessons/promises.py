"""Lesson 7: a certified prediction can be incorrect."""

from stn_core.reporting.messages import format_radius
from stn_core.server_config import get_server_config
from stn_ui import experiment, markup, resources
from stn_ui.frames import check_for_rerun
from stn_ui.lessons import Lesson
from stn_ui.lessons.panel import create_panel, get_lesson_task
from stn_ui.picker import get_labeled_gallery
from stn_ui.session_cache import get_vote_cache

_IMAGE_COUNT, _VOTES_PER_IMAGE, _MIN_VOTES_PER_IMAGE = 12, 100, 25


def _render_panel() -> None:
    panel, model = create_panel(), f"{get_lesson_task()}-plain"
    with panel.sliders:
        sigma = experiment.select_sigma()
    # The server's limit applies to the votes of all the images together.
    vote_budget = get_server_config().limit_votes(_IMAGE_COUNT * _VOTES_PER_IMAGE)
    image_count = max(1, min(_IMAGE_COUNT, vote_budget // _MIN_VOTES_PER_IMAGE))
    n, card = vote_budget // image_count, resources.get_card(model)

    tiles = []
    for pixels, true_class in get_labeled_gallery(card)[:image_count]:
        votes = get_vote_cache(model, pixels, sigma, "gaussian", 0)
        for _ in votes.sample_votes(n):
            check_for_rerun()
        certificate = votes.certify_prefix(n, 0.95)
        caption, is_incorrect = "abstains", False
        if certificate.label is not None:
            predicted_class = card.classes[certificate.label]
            is_incorrect = predicted_class != true_class
            mark = "✗" if is_incorrect else "✓"
            caption = f"{mark} “{predicted_class}” {format_radius(certificate.radius)}"
        tiles.append(markup.Tile(pixels, caption, f"True class: {true_class}", is_incorrect))
    incorrect_count = sum(tile.marked for tile in tiles)
    panel.answer.html(
        markup.format_callout(
            f"Certified with the wrong label (✗): {incorrect_count} of {len(tiles)} test images.",
            f"Each shows its smoothed label and ℓ₂ radius, from {n} votes at σ = {sigma:g}. This "
            "network was trained without noise.",
            kind="open" * bool(incorrect_count),
        )
    )
    panel.figure.html(markup.format_image_strip(tiles, 104))


LESSON = Lesson(
    topic="Limits",
    title="What a certificate does not promise",
    text="A certificate says that the smoothed answer will not *change*, not that it is *right*. "
    "It covers only changes within its radius, and sliding or turning an image is usually a far "
    "larger change than that. It says nothing of the base classifier. And at 95% confidence, up "
    "to 1 run in 20 may give a false one.",
    exercise="Move σ from its lowest to its highest, and watch the wrong labels and their radii.",
    question="One image is certified with one label at a small σ, and with another at a large σ. "
    "Is one of those certificates false?",
    answer="No. Each σ makes another smoothed classifier, and a certificate speaks only of its "
    "own. So you may not try every σ on an image and report the best radius. Fix σ beforehand, on "
    "a data set, as the Choose σ page does.",
    parameters=(),
    render=_render_panel,
    uses_task=True,
)
