"""The entry script: it routes to the pages."""

from pathlib import Path

import streamlit as st

from stn_core import runtime
from stn_core.errors import InputError
from stn_ui import experiment, markup, navigation, resources

st.set_page_config(page_title="STN Explorer", page_icon="🛡️", layout="wide")
st.html(Path(__file__).parent / "stn_ui" / "style.css")
runtime.disable_upload_spooling(st.get_option("server.maxUploadSize"))
error_slot = st.container(key="page_error").empty()
try:
    navigation.render_navigation().run()
except InputError as error:
    error_slot.html(markup.format_error(str(error)))
resources.prefetch_records(experiment.PAGE_DEFAULTS["choose"]["n"])
