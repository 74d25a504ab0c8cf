"""Compare: how do the methods differ across a test set?"""

import streamlit as st

from stn_ui import compare_attacked, compare_certified, controls
from stn_ui.result_tables import load_stylesheet

VIEWS = {
    "Certified": compare_certified.render_certified_comparison,
    "Against TRADES": compare_attacked.render_trades_comparison,
    "Attacks by σ": compare_attacked.render_sigma_comparison,
}

load_stylesheet()
st.title("How do the methods compare across a test set?")
VIEWS[controls.select_option("View", list(VIEWS), "view", label_visibility="collapsed")]()
