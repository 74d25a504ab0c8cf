"""docs/results.md against the pretrained cards and records."""

import stn_core as stn
from scripts.results import RESULTS_FILE, update_tables


def test_result_tables_match_the_records():
    markdown = RESULTS_FILE.read_text(encoding="utf-8")
    assert "<!-- table:" in markdown
    assert update_tables(markdown) == markdown


def test_at_most_19_models_ship():
    assert len(stn.shipped_models()) <= 19
