"""Explore: what is certified for this image, and why?"""

from collections.abc import Callable
from functools import partial

import streamlit as st

from stn_core.certificates.certificate import Certificate
from stn_core.errors import InputError
from stn_ui import (
    certificate_views,
    controls,
    experiment,
    markup,
    picker,
    resources,
    tasks,
    viewport,
)
from stn_ui.charts import render_chart, wait_for_paint
from stn_ui.first_screen import FirstScreen, ImageVotes
from stn_ui.frames import limit_frames_until_mounted
from stn_ui.session_cache import get_vote_cache
from stn_ui.what_if_views import render_model_comparison, render_sigma_sweep

_FORMULAS = r"""
From the votes come a lower bound $p_1$ on the leader's share and an upper bound $p_2$ on any
rival's. They hold for every n at once, so you may raise n or stop after seeing the votes. The
paper's bounds are a little tighter, but only hold if n is fixed before the first vote.

With Gaussian noise, the ℓ₂ radii are:

- **Rényi** (Li et al. 2019): $\sigma \sup_{\alpha>1} \sqrt{-\frac{2}{\alpha}\ln(1-p_1-p_2+2M)}$,
  where $M = \left(\frac{p_1^{1-\alpha}+p_2^{1-\alpha}}{2}\right)^{1/(1-\alpha)}$
- **PixelDP** (Lecuyer et al. 2019): $\sigma \max_{\varepsilon \le 1}
  \varepsilon / \sqrt{2\ln(1.25/\delta)}$, where
  $\delta = (p_1 - e^{2\varepsilon} p_2)/(1+e^\varepsilon)$
- **Cohen** (Cohen et al. 2019), the tightest possible:
  $\frac{\sigma}{2}\left(\Phi^{-1}(p_1)-\Phi^{-1}(p_2)\right)$

With Laplace noise of scale $\lambda = \sigma/\sqrt2$, the ℓ₁ radii are
$-\lambda\ln(1-p_1+p_2)$ (Rényi) and $\frac{\lambda}{2}\ln(p_1/p_2)$ (PixelDP).
"""


def render_controls(layout: controls.Layout) -> tuple[picker.SelectedImage | None, float | None]:
    """Render the controls, and return the image and the radius at which voting may stop."""
    with layout.controls:
        experiment.select_task()
        experiment.select_model()
        image = picker.select_image()
    with layout.sliders:
        experiment.select_sigma()
        experiment.select_vote_count()
    with layout.more, st.expander("More settings"):
        experiment.select_confidence()
        experiment.select_noise()
        experiment.select_seed()
        target_radius = controls.enter_number(
            "Is the radius at least…?",
            "radius",
            0.0,
            50.0,
            None,
            0.05,
            placeholder="Use all n votes",
            help="Voting stops as soon as the answer is known, usually long before n.",
        )
    return image, target_radius


def render_loading_error(error: InputError) -> None:
    """Render why the model did not load, and offer the small model in place of the photo model."""
    st.html(markup.format_error(str(error)))
    buttons = st.container(horizontal=True)
    buttons.button("Try again", type="primary")
    if experiment.get_experiment().task.key == tasks.PHOTO_TASK:
        task = tasks.list_tasks()[tasks.SMALL_IMAGE_TASK]
        label, changes = f"Use the {task.title} model", {"task": task.key}
        buttons.button(label, on_click=experiment.update_experiment, kwargs=changes)
        text = f"The {task.title} model needs no download, but {picker.describe_classes(task.card)}"
        st.html(markup.format_note(text))


def render_on_demand(name: str, label: str, is_slow: bool, render: Callable[[], None]) -> None:
    """Call `render` when it is scrolled into view or, if `is_slow`, when it is switched on."""
    if not is_slow or controls.select_flag(f"{label} (slow with this model)", name):
        viewport.render_section(name, render, is_lazy=not is_slow)


def render_details(votes: ImageVotes, certificate: Certificate) -> None:
    """Render all that is below the first screen."""
    model = votes.experiment.model
    is_slow = resources.is_large(model)
    st.header("What if σ were different?")
    render = partial(render_sigma_sweep, votes, certificate)
    render_on_demand("sweep", "Try other σ", is_slow, render)
    if names := tasks.list_comparable_models(model):
        st.header("What if the model were trained differently?")
        second = controls.select_from_list(
            "Second model", names, "versus", format_func=tasks.get_method_title, width=320
        )
        render = partial(render_model_comparison, votes, certificate, second)
        render_on_demand("comparison", "Compare", is_slow or resources.is_large(second), render)
    viewport.render_section("radius", partial(render_radius_details, votes, certificate))
    with st.expander("The formulas"):
        st.markdown(_FORMULAS)


def render_radius_details(votes: ImageVotes, certificate: Certificate) -> None:
    """Render the radius against n, and perturbations of that size."""
    left, right = st.columns(2, gap="medium")
    with left:
        st.header("What do more votes buy?")
        history = votes.cache.get_count_history(certificate.n)
        alt = f"Radius against the number of votes, up to {certificate.n:,}"
        render_chart(certificate_views.plot_radius_by_votes(certificate, history), "growth", alt)
        text = "Near the dotted line, more votes will help. Far below it, the model is the limit."
        st.html(markup.format_note(text))
    if certificate.label is not None:
        right.header("How large is that change?")
        right.html(certificate_views.format_example_perturbations(certificate, votes.image.pixels))


def render_page() -> None:
    """Render the page."""
    with st.container(key="page_title"):
        st.title("What is certified for this image?")
        st.caption(
            "A classifier votes on noisy copies. The majority is the *smoothed* classifier's "
            "answer, and a clear one proves that no small change alters it."
        )
    layout = controls.create_layout()
    image, target_radius = render_controls(layout)
    if image is None:
        layout.answer.html(picker.format_empty_state())
        return
    current = experiment.get_experiment()
    with layout.answer.container(key="loading"):
        try:
            cache = get_vote_cache(
                current.model, image.pixels, current.sigma, current.noise, current.seed
            )
        except InputError as error:
            render_loading_error(error)
            return
    votes = ImageVotes(current, image, cache)
    certificate = FirstScreen(layout, votes, target_radius).run_voting()
    if viewport.get_visible_sections():
        wait_for_paint()
    with layout.details:
        viewport.observe_sections(partial(render_details, votes, certificate))


with limit_frames_until_mounted():
    render_page()
