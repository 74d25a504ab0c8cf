"""Explore's first screen: the answer, the noisy copies, the votes, the best α and the radii."""

import json
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from stn_core.certificates.certificate import Certificate
from stn_core.reporting.certificate_json import serialize_certificate
from stn_core.reporting.headline import format_headline, format_headline_explanation
from stn_core.reporting.messages import format_radius_decision
from stn_ui import certificate_views as views
from stn_ui import markup, resources
from stn_ui.controls import Layout
from stn_ui.experiment import Experiment, update_experiment
from stn_ui.frames import FrameTimer
from stn_ui.picker import SelectedImage
from stn_ui.session_cache import get_base_label

if TYPE_CHECKING:
    from stn_core.vote_cache import VoteCache

_FRAME_SECONDS = 0.4
# A small network draws fewer votes than this before a progress frame would be of use.
_MIN_STREAMED_VOTES = 3000
_STOPPED_KEY = "stopped_run"
_PANEL_TITLES = ("Votes", "The best Rényi order α", "Certified radius")


@dataclass(frozen=True)
class ImageVotes:
    """The experiment's image with its votes."""

    experiment: Experiment
    image: SelectedImage
    cache: "VoteCache"


class _Slot:
    """One element, which its first write appends to `container`.

    Unlike `st.empty`, it keeps the previous run's element until then.
    """

    def __init__(self, container: DeltaGenerator) -> None:
        self._target = container

    def set_html(self, html: str) -> None:
        """Write `html`, in place of what the slot shows."""
        self._target = self._target.html(html)


class FirstScreen:
    """The slots of the first screen, which are filled again as votes arrive."""

    def __init__(self, layout: Layout, votes: ImageVotes, target_radius: float | None) -> None:
        self._votes, self._target_radius = votes, target_radius
        self._shown_copy_count = 0
        self._answer = _Slot(layout.answer.container())
        with layout.answer.container(key="status", horizontal=True, vertical_alignment="center"):
            self._status = _Slot(st.container(width="stretch"))
            self._download_area = st.container(key="download", width="content")
            self._stop_slot = st.empty()
        self._copies = _Slot(layout.results)
        panels = layout.details.container(key="panels")
        self._panels = {title: _Slot(panels) for title in _PANEL_TITLES}

    def run_voting(self) -> Certificate:
        """Draw the missing votes, showing them as they arrive, and return the certificate."""
        experiment, cache = self._votes.experiment, self._votes.cache
        n, cached_count, start_time = experiment.n, len(cache.labels), time.monotonic()
        is_slow = n - cached_count > _MIN_STREAMED_VOTES or resources.is_large(experiment.model)
        timer, is_streaming = FrameTimer(_FRAME_SECONDS, 0 if is_slow else _FRAME_SECONDS), False
        if resources.is_large(experiment.model) and cached_count < n:
            self._status.set_html(markup.format_progress("Waiting for the first vote", 0))
        if self._target_radius is None:
            vote_counts = cache.sample_votes(n)
        else:
            vote_counts = cache.sample_until_decided(n, self._target_radius, experiment.confidence)
        for vote_count in vote_counts:
            if cached_count < vote_count < n and timer.request_frame():
                elapsed = time.monotonic() - start_time
                seconds_left = elapsed * (n - vote_count) / (vote_count - cached_count)
                self._render_frame(vote_count, seconds_left if is_streaming else None)
                is_streaming = True
        certificate = cache.certify_prefix(vote_count, experiment.confidence)
        self._render_result(certificate)
        return certificate

    def _render_frame(self, vote_count: int, seconds_left: float | None) -> None:
        """Render a run in progress. `seconds_left` is None for its first frame."""
        experiment, cache = self._votes.experiment, self._votes.cache
        estimate = "" if seconds_left is None else f", about {seconds_left:.0f} s left"
        status = f"Voting at σ = {experiment.sigma:g}: {vote_count:,} of {experiment.n:,}{estimate}"
        certificate = cache.certify_prefix(vote_count, experiment.confidence)
        # The base label would wait behind the queued votes, and delay the first frame.
        self._render_answer(certificate, None)
        self._status.set_html(markup.format_progress(status, vote_count / experiment.n))
        self._render_votes(certificate, None)
        if seconds_left is None:
            self._stop_slot.button("Stop", on_click=_stop_voting, args=[cache, experiment.n])

    def _render_result(self, certificate: Certificate) -> None:
        experiment, cache = self._votes.experiment, self._votes.cache
        stopped_count, target_count = st.session_state.get(_STOPPED_KEY, (None, None))
        is_stopped = stopped_count == experiment.n
        if not is_stopped:
            st.session_state.pop(_STOPPED_KEY, None)
        status = (
            f"{'Stopped at' if is_stopped else 'Done:'} {certificate.n:,} votes at σ = "
            f"{experiment.sigma:g} in {certificate.precision}, by a rule that holds for any n."
        )
        base_label = get_base_label(experiment.model, self._votes.image.pixels)
        self._render_answer(certificate, base_label)
        self._status.set_html(markup.format_note(status, "stn-status"))
        fixed_n = cache.certify_prefix(certificate.n, experiment.confidence, anytime=False)
        self._render_votes(certificate, fixed_n)
        self._render_download_button(certificate, base_label)
        if is_stopped:
            self._stop_slot.button("Go on", on_click=update_experiment, kwargs={"n": target_count})
        else:
            self._stop_slot.empty()

    def _render_answer(self, certificate: Certificate, base_label: int | None) -> None:
        card, image = self._votes.experiment.card, self._votes.image
        lines = [
            format_headline(certificate, card.classes),
            format_headline_explanation(certificate, card.classes, base_label, image.true_label),
        ]
        if self._target_radius is not None:
            lines.insert(0, format_radius_decision(certificate, self._target_radius))
        mismatch = card.describe_mismatch(certificate.sigma, certificate.noise)
        lines += filter(None, [image.warning, mismatch])
        is_open = certificate.label is None or image.warning is not None
        self._answer.set_html(markup.format_callout(*lines, kind="open" if is_open else ""))

    def _render_votes(self, certificate: Certificate, fixed_n: Certificate | None) -> None:
        card, image, cache = self._votes.experiment.card, self._votes.image, self._votes.cache
        copy_count = min(certificate.n, 5 if card.is_high_resolution else 9)
        if copy_count > self._shown_copy_count:
            copies = cache.sample_noisy_copies(copy_count).numpy(force=True)
            votes = cache.labels[:copy_count].tolist()
            self._copies.set_html(
                views.format_noisy_copies(image.pixels, copies, votes, card.classes)
                + markup.format_note(f"{image.description} The noisy copies show their votes.")
            )
            self._shown_copy_count = copy_count
        contents = (
            views.format_vote_bars(certificate, card.classes),
            views.format_radius_by_order(certificate),
            views.format_radius_bars(certificate, fixed_n),
        )
        for (title, slot), content in zip(self._panels.items(), contents, strict=True):
            slot.set_html(f"<h2>{title}</h2>{content}")

    def _render_download_button(self, certificate: Certificate, base_label: int) -> None:
        card, pixels = self._votes.experiment.card, self._votes.image.pixels
        content = serialize_certificate(certificate, card, pixels, base_label)
        self._download_area.download_button(
            "Download certificate",
            json.dumps(content, indent=1),
            "certificate.json",
            "application/json",
            on_click="ignore",
        )


def _stop_voting(cache: "VoteCache", n: int) -> None:
    """Lower n to the votes so far, which the any-time rule allows, so that the URL repeats them."""
    vote_count = min(len(cache.labels), n)
    if vote_count < n:
        st.session_state[_STOPPED_KEY] = (vote_count, n)
        update_experiment(n=vote_count)
