"""From a directory of images to advice on σ in three commands, and a server's limits."""

import re
import shutil

from playwright.sync_api import expect

import stn_core as stn
from scripts.browser import serve_app, wait_until_rendered
from tests.browser.actions import get_answer, press_key, select_from_list, upload_file
from tests.toys import GALLERY, run_stn

CLASS_NAMES = {"7": "![x](y)", "0": "<b>zero"}


def test_custom_model_is_served_within_the_vote_limit(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for digit, name in CLASS_NAMES.items():
        (directory := tmp_path / "photos" / name).mkdir(parents=True)
        for path in (GALLERY / "mnist").glob(f"*-{digit}.png"):
            shutil.copy(path, directory)
    assert run_stn("train", "--data=photos", "--recipe=stn", "--epochs=30", "--out=my-model") == 0
    options = ["--sigma=0.1", "--sigma=0.25", "--sigma=0.5", "--seed=0", "--out=votes.tsv"]
    assert run_stn("evaluate", "--model=my-model", "--data=photos", *options) == 0
    best = stn.recommend_sigma(stn.read_records("votes.tsv"), n=1000, radius=0.25)

    options = ["--model=my-model", "--records=votes.tsv", "--max-votes=300"]
    with serve_app(*options) as address, browser.new_page() as page:
        page.goto(f"{address}/choose")
        wait_until_rendered(page)
        expect(get_answer(page)).to_contain_text(f"Use σ = {best.sigma:g}")
        expect(page.get_by_text("On this machine")).to_be_visible()

        page.goto(f"{address}/?n=100000&source=Upload")
        upload_file(page, "seven.png", (GALLERY / "mnist" / "00-7.png").read_bytes())
        expect(page.get_by_text("Done: 300 votes")).to_be_visible()
        press_key(page, "Votes n", "End")
        expect(page.get_by_test_id("stSliderThumbValue").last).to_have_text("300")
        for name in CLASS_NAMES.values():
            expect(page.get_by_role("rowheader", name=name)).to_be_visible()
        page.locator(".st-key-section_sweep").scroll_into_view_if_needed()
        expect(page.get_by_text(re.compile("^30 votes at each σ"))).to_be_visible()
        expect(page.locator(".st-key-sweep_votes .legend")).to_contain_text("![x](y)")
        select_from_list(page, "Task", "Digits")
        expect(page.get_by_role("rowheader", name="9").first).to_be_visible()
