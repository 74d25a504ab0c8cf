"""Attack: can I break it, and how close to the certificate do I get?"""

from pathlib import Path

import streamlit as st

from stn_core.errors import InputError
from stn_ui import attack_settings, controls, experiment, markup, picker, resources
from stn_ui.frames import limit_frames_until_mounted

MODE_TITLES = {"algorithm": "By algorithm", "hand": "By hand"}


def render_header() -> str:
    """Render the title and the choice of mode, and return a key of `MODE_TITLES`."""
    with st.container(key="attack_header", horizontal=True, vertical_alignment="bottom"):
        st.title("Can I break it?", width="content")
        return controls.select_option(
            "Attacker",
            list(MODE_TITLES),
            "attacker",
            format_func=MODE_TITLES.__getitem__,
            label_visibility="collapsed",
        )


def render_page() -> None:
    """Render the controls, and then the chosen mode."""
    st.html(Path(attack_settings.__file__).with_name("attack.css"))
    is_manual = render_header() == "hand"
    layout, current = controls.create_layout(), experiment.get_experiment()
    with layout.controls:
        experiment.select_task()
        experiment.select_model(resources.can_be_smoothed)
        image = picker.select_image()
    method_controls, more_settings = layout.more.container(), layout.more.expander("More settings")
    settings = None
    if not is_manual:
        settings = attack_settings.select_attack_settings(
            current, method_controls, layout.sliders, more_settings
        )
    with layout.sliders:
        experiment.select_sigma()
    with more_settings:
        experiment.select_vote_count(help="The votes behind the certificate.")
        experiment.select_confidence()
        experiment.select_seed()
    if image is None:
        layout.answer.html(picker.format_empty_state())
        return
    answer_slot = layout.answer.empty()
    answer_slot.html(markup.format_callout("Working…", image.description, kind="pending"))
    try:
        # These modules import torch, which must not delay the controls.
        if settings is None:
            from stn_ui.attack_manual import render_manual_attack

            render_manual_attack(layout, answer_slot, current, image)
        else:
            from stn_ui.attack_automatic import AutomaticAttackView

            AutomaticAttackView(layout, answer_slot, current, image, settings).render_results()
    except InputError as error:
        answer_slot.html(markup.format_error(str(error)))


with limit_frames_until_mounted():
    render_page()
