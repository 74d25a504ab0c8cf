"""What the lessons say, without a browser. Includes each figure in docs/teaching.md."""

import html
import re
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from streamlit.testing.v1 import AppTest

from stn_core.paths import APP
from stn_core.server_config import CONFIG_ENVIRONMENT_VARIABLE, get_server_config
from stn_core.teaching import playground

TEACHING_PLAN = (Path(__file__).parents[1] / "docs" / "teaching.md").read_text("utf-8")
FINDINGS = re.findall(r"^\| \d.*\| (.*) \|$", TEACHING_PLAN, re.MULTILINE)
# A link's text and query string, and the setting that the sentence attributes to it.
LINK = re.compile(
    r"\[([^]]+)\]\(http://localhost:8501/learn\?([^)]+)\)(?:[a-z ]* at [σn] = ([\d.,]*\d))?"
)


def get_answer_text(query):
    """Run the Learn page with the query string `query`, and return the text of its callout."""
    app = AppTest.from_file(str(APP / "streamlit_app.py"), default_timeout=120)
    app.switch_page("views/learn.py").query_params.update(parse_qsl(query))
    assert not app.run().exception
    [body] = [each.proto.body for each in app.get("html") if 'role="status"' in each.proto.body]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def test_teaching_plan_has_no_figure_outside_its_links():
    assert len(FINDINGS) >= 10
    assert not re.search(r"\d", LINK.sub("", "\n".join(FINDINGS)))


@pytest.mark.parametrize(("text", "query", "setting"), LINK.findall(TEACHING_PLAN))
def test_figure_in_the_teaching_plan_is_on_its_page(text, query, setting):
    assert re.search(rf"(?<![\d.]){re.escape(text)}(?!\d)", get_answer_text(query), re.IGNORECASE)
    assert not setting or query.endswith(f"={setting.replace(',', '')}")


def test_cohens_circle_grows_with_each_step_of_n_from_the_default():
    vote_counts = [300, 1000, 3000, 10_000, 30_000, 100_000]
    for sigma in (0.22, 0.4, 0.6):
        trials = [playground.run_trial("Straight edge", sigma, (-0.2, 0), n) for n in vote_counts]
        radii = [trial.certificate.radius for trial in trials]
        assert radii == sorted(radii)
        assert 0.48 < radii[-1] < 0.5


def test_circle_covers_the_island_at_the_sigma_that_the_question_names():
    radius = re.search(r"radius of ([\d.]+\d)", get_answer_text("lesson=2&map_sigma=0.4"))[1]
    assert float(radius) > 0.25  # the distance from the default point to the island


def test_circle_that_crosses_the_boundary_is_explained(monkeypatch):
    monkeypatch.setattr(playground, "find_nearest_boundary", lambda *_: (-0.1, 0))
    assert "this certificate is false" in get_answer_text("lesson=2")


def test_plain_networks_lead_at_a_large_radius_is_explained():
    assert "right by luck" in get_answer_text("lesson=6&task=mnist&radius=2")


@pytest.mark.parametrize("task", ["mnist", "cifar10", "imagenet"])
def test_attack_exercise_has_a_solution_for_each_task(task):
    assert get_answer_text(f"lesson=1&task={task}").startswith("Fooled")
    assert get_answer_text(f"lesson=1&task={task}&epsilon=0.0001").startswith("Not fooled")


def test_lessons_keep_the_servers_vote_limit(monkeypatch, request):
    monkeypatch.setenv(CONFIG_ENVIRONMENT_VARIABLE, '{"max_votes": 50}')
    get_server_config.cache_clear()
    request.addfinalizer(get_server_config.cache_clear)
    assert get_answer_text("lesson=2&map_n=100000").startswith("50 votes")
    assert re.search("of 2 test images.*from 25 votes", get_answer_text("lesson=7"))
