"""Choose σ and Compare in a browser, with no data set on the machine."""

import csv
import io
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

import stn_core as stn
from scripts.browser import wait_until_rendered
from stn_core.paths import PRETRAINED
from stn_core.reporting.messages import format_radius
from tests.browser.actions import download_file, get_answer, get_legend, press_key, upload_file
from tests.test_curves import RESAVED_LOGS


def expect_recommendation(page, runs, **requirements):
    best = stn.recommend_sigma(runs, **{"n": 10_000} | requirements)
    expect(get_answer(page)).to_contain_text(f"Use σ = {best.sigma:g} with n = {best.n:,}")
    expect(get_answer(page)).to_contain_text(best.model)
    expect(get_answer(page)).to_contain_text(f"Expect {best.certified:.0%}")
    if "natural" in requirements:
        expect(get_answer(page)).to_contain_text(f"radius {format_radius(best.radius)}")
    return best


def compute_radii(model, sigma, bound="renyi"):
    [run] = [run for run in stn.shipped_runs(model) if run.sigma == sigma]
    return stn.certified_radii(run, n=max(n for n in run.budgets if n <= 10_000), bound=bound)


def get_plot_position(page, radius, accuracy):
    """Return the screen position of a point of the chart, scrolled into view."""
    wait_until_rendered(page)
    page.locator(".nsewdrag").scroll_into_view_if_needed()
    box = page.locator(".nsewdrag").bounding_box()
    x_max, y_max = page.locator(".js-plotly-plot").evaluate(
        "({layout}) => [layout.xaxis.range[1], layout.yaxis.range[1]]"
    )
    return (
        box["x"] + box["width"] * radius / x_max,
        box["y"] + box["height"] * (1 - float(accuracy) / y_max),
    )


def test_choose_matches_library_for_each_goal(visit):
    page = visit("choose")
    expect_recommendation(page, "cifar10", radius=0.25)
    expect(page.get_by_text("On this machine")).to_be_visible()
    expect(page.locator(".js-plotly-plot")).to_have_count(3)
    assert download_file(page, "Download CSV").startswith("series,σ")
    press_key(page, "Budget", "Home")
    expect_recommendation(page, "cifar10", radius=0.25, n=100)
    press_key(page, "radius", "End")
    expect(get_answer(page)).to_contain_text("No recorded σ certifies radius 3")
    page.get_by_role("radio", name="ℓ∞ radius").click()
    expect_recommendation(page, "cifar10", radius=2 / 255 * 3072**0.5, n=100)
    page.get_by_role("radio", name="Accuracy").click()
    expect_recommendation(page, "cifar10", natural=0.75, n=100)
    page.reload()
    expect_recommendation(page, "cifar10", natural=0.75, n=100)
    page.go_back()
    best = expect_recommendation(page, "cifar10", radius=2 / 255 * 3072**0.5, n=100)
    page.get_by_role("link", name="Try it on an image").click()
    expect(page.get_by_text(f"Done: 100 votes at σ = {best.sigma:g}")).to_be_visible()
    assert parse_qs(urlsplit(page.url).query)["model"] == [best.model]


def test_choose_opens_uploaded_evaluation(visit, mnist, tmp_path):
    paths = sorted((PRETRAINED / "gallery" / "mnist").iterdir())
    data = [(stn.read_image(path, mnist), int(path.stem[-1])) for path in paths]
    stn.evaluate(mnist, data, tmp_path / "own.tsv", sigma=[0.3, 0.9], n=500, seed=0)
    page = visit("choose")
    page.get_by_text("Add your own results").click()
    upload_file(page, "own.tsv", (tmp_path / "own.tsv").read_bytes())
    # The image hashes identify these as MNIST test images, whose default radius is 1.5.
    expect_recommendation(page, stn.read_records(tmp_path / "own.tsv"), radius=1.5)
    page.get_by_role("button", name="Remove them").click()
    expect(get_answer(page)).not_to_contain_text("own.tsv")


def test_compare_opens_on_figure_1_and_downloads_its_data(visit):
    page = visit("compare")
    for method in ("STN", "PixelDP", "No stability training", "Published: STN"):
        expect(get_legend(page)).to_contain_text(method)
    replication = stn.recommend_sigma(
        stn.shipped_runs("cifar10-stn"), radius=36 / 255, bound="renyi"
    )
    expect(page.get_by_text("The paper reports 65.6%")).to_contain_text(
        f"ours has {replication.certified:.1%}"
    )
    table = csv.reader(io.StringIO(download_file(page, "Download CSV")))
    rows = [row for row in table if row[0].startswith("STN")]
    radii, accuracies = zip(*[map(float, row[1:3]) for row in rows], strict=True)
    expected = stn.certified_accuracy(compute_radii("cifar10-stn", 0.25), radii)
    assert accuracies == pytest.approx(expected, abs=1e-6)
    assert "99.9% confidence" in rows[0][3]
    page.get_by_role("radio", name="Digits").click()
    expected = stn.certified_accuracy(compute_radii("mnist-stn", 0.7), 0.35)
    expect(page.get_by_role("row", name="STN")).to_contain_text(f"{expected:.1%}")
    page.get_by_role("radio", name="All models").click()
    expect(get_legend(page)).to_contain_text("mnist-margin")
    expect(get_legend(page)).to_contain_text("Published: CAT-RS")
    page.get_by_role("radio", name="ℓ₁").click()
    expect(get_answer(page)).to_contain_text("At ℓ₁ radius")


def test_tap_selects_its_own_point_and_link_lists_same_images(address, browser):
    with browser.new_page(viewport={"width": 390, "height": 844}, has_touch=True) as page:
        page.goto(f"{address}/compare")
        wait_until_rendered(page)
        control = page.get_by_role("radio", name="Digits")
        assert get_answer(page).bounding_box()["y"] < 400 < control.bounding_box()["y"]
        listing = page.get_by_text("images are right and certified")
        radii, radius = compute_radii("cifar10-gaussian", 0.25, "pixeldp"), 0.12
        for point in [(0.3, 0.9), (radius, stn.certified_accuracy(radii, radius))]:
            page.touchscreen.tap(*get_plot_position(page, *point))
            expect(get_answer(page)).to_contain_text(f"radius {point[0]},")
        page.reload()
        expect(listing).to_contain_text(f"PixelDP at σ = 0.25: {(radii >= radius).sum()} of 1,000")
        expect(page.get_by_role("button", name="Download CIFAR-10")).to_be_visible()
        _, *rows = (line.split(",") for line in download_file(page, "as CSV").splitlines())
        certified = sorted(10 * index for index in range(1000) if radii[index] >= radius)
        assert sorted(int(row[0]) for row in rows) == certified
        link = page.get_by_role("link", name="Open").first
        assert link.get_attribute("href").endswith(f"&index={rows[0][0]}")


def test_uploaded_file_is_drawn_and_its_name_stays_text(visit):
    page = visit("compare")
    page.get_by_text("Add your own results").click()
    upload_file(page, "=1+1 <b>![x](y).csv", RESAVED_LOGS["German"])
    expect(get_legend(page)).to_contain_text("=1+1 <b>![x](y).csv")
    expect(get_answer(page)).to_contain_text("=1+1 <b>![x](y).csv")
    assert "'=1+1 <b>![x](y).csv" in download_file(page, "Download CSV")
    upload_file(page, "![x](y).tsv", b"not records")
    expect(page.get_by_role("alert")).to_contain_text("![x](y).tsv: No line names the columns")
    expect(page.get_by_role("button", name="Remove them")).to_be_visible()
    expect(get_legend(page)).to_contain_text("=1+1")
    expect(page.get_by_alt_text("x", exact=True)).to_have_count(0)
