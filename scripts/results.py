"""Regenerate the tables of docs/results.md from pretrained/: `python -m scripts.results`.

A table follows a comment such as `<!-- table: attack mnist l2 -->`, which names its builder and
that builder's arguments.
"""

import re
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import stn_core as stn
from scripts.records import RADIUS_RECORDS_DIRECTORY
from stn_core.certificates.radii import BOUND_NAMES
from stn_core.evaluation.attack_records import ATTACK_CHECKS_PATH, AttackChecksRecord
from stn_core.evaluation.comparison import compare_runs
from stn_core.evaluation.pretrained_records import list_recorded_models
from stn_core.evaluation.published import find_published_results
from stn_core.evaluation.reader import Run
from stn_core.models.card import read_card
from stn_core.reporting.attack_curves import select_defense_series
from stn_core.validation import parse_size

RESULTS_FILE = Path(__file__).parents[1] / "docs" / "results.md"
RADII = {
    ("mnist", "gaussian"): (1.0, 1.5, 2.0),
    ("cifar10", "gaussian"): (0.25, 0.5, 1.0),
    ("mnist", "laplace"): (0.5, 1.0, 2.0),
    ("cifar10", "laplace"): (0.5, 1.0, 2.0),
    ("imagenet", "gaussian"): (0.125, 0.25),
}
# The σ at which stn and gaussian training are compared at each radius, within the cap of n.
PAIRED_SIGMAS = {"mnist": (0.5, 0.7, 1.0), "cifar10": (0.12, 0.25, 0.5)}

# A header row, then the body rows.
Table = list[list[str]]


def format_percents(fractions: Iterable[Any]) -> list[str]:
    """Format fractions as percentages without the sign."""
    return [f"{100 * fraction:.1f}" for fraction in fractions]


def find_run(model: str, sigma: float) -> Run:
    """Return the pretrained records of `model` at `sigma`."""
    return next(run for run in stn.shipped_runs(model) if run.sigma == sigma)


def build_models_table() -> Table:
    """Base classifiers' accuracy, from their cards."""
    rows = [["Model", "Trained for σ", "Clean", "σ = 0.12", "0.25", "0.5", "1.0"]]
    for card in map(read_card, stn.shipped_models()):
        if accuracy := card.accuracy:
            sigmas = "{:g} to {:g}".format(*card.sigma_range) if card.sigma_range[1] else ""
            fractions = accuracy.clean, *accuracy.noisy.values()
            rows.append([card.name, sigmas, *format_percents(fractions)])
    return rows


def build_certified_table(data: str, noise: Any) -> Table:
    """Each model's cross-validated accuracy at its best σ, then the published results."""
    radii = RADII[data, noise]
    rows = [["Model", "n", *(f"r = {radius:g}" for radius in radii)]]
    for name in list_recorded_models():
        if (read_card(name).data, read_card(name).noise) == (data, noise):
            runs = stn.shipped_runs(name)
            choices = [stn.recommend_sigma(runs, radius=radius) for radius in radii]
            cells = [f"{100 * c.certified:.1f} (σ = {c.sigma:g})" if c else "0.0" for c in choices]
            rows.append([name, f"{max(run.n or 0 for run in runs):,}", *cells])
    for result in find_published_results(data, noise):
        cells = [f"{result.points[r]:g}" if r in result.points else "" for r in radii]
        if result.category != "paper" and any(cells):
            rows.append([f"Published: {result.name}", "", *cells])
    return rows


def build_radius_table() -> Table:
    """The runs with a large budget at given radii."""
    rows = [["Model", "σ", "n", "Bound", "r", "Certified"]]
    for file in sorted(RADIUS_RECORDS_DIRECTORY.iterdir()):
        [run] = stn.read_records(file)
        radius = max(run.target_radii)
        accuracy = stn.certified_accuracy(stn.certified_radii(run), radius)
        setting = [run.model, f"{run.sigma:g}", f"≤ {run.n:,}", BOUND_NAMES[str(run.bound)]]
        rows.append([*setting, f"{radius:.3g}", *format_percents([accuracy])])
    return rows


def build_paired_table() -> Table:
    """stn minus gaussian training, on the same images and noise."""
    rows = [["Data", "r", "σ", "n", "stn", "gaussian", "Difference", "95% interval"]]
    for data, sigmas in PAIRED_SIGMAS.items():
        for radius, sigma in zip(RADII[data, "gaussian"], sigmas, strict=True):
            runs = [find_run(f"{data}-{recipe}", sigma) for recipe in ("stn", "gaussian")]
            n = min(run.budgets[-1] for run in runs)
            paired = compare_runs(runs[0], runs[1], radius, n=n)
            fractions = (stn.certified_accuracy(stn.certified_radii(r, n=n), radius) for r in runs)
            difference, low, high = (
                f"{100 * value:+.1f}".replace("-", "−")
                for value in (paired.difference, *paired.interval)
            )
            setting = [data, f"{radius:g}", f"{sigma:g}", f"{n:,}"]
            rows.append([*setting, *format_percents(fractions), difference, f"{low} to {high}"])
    return rows


def build_bounds_table(model: str, sigma: str, *radius_texts: str) -> Table:
    """One run under each bound."""
    run, radii = find_run(model, float(sigma)), list(map(parse_size, radius_texts))
    rows = [[f"{model}, σ = {sigma}", *(f"r = {text}" for text in radius_texts)]]
    for bound, name in BOUND_NAMES.items():
        fractions = stn.certified_accuracy(stn.certified_radii(run, bound=bound), radii)
        rows.append([name, *format_percents(fractions)])
    return rows


def build_attack_table(data: str, norm: Any) -> Table:
    """White-box robust accuracy at the paper's σ."""
    scale, unit = (255, " in /255") if (data, norm) == ("cifar10", "linf") else (1, "")
    rows = []
    for series in select_defense_series(data):
        curve = series.get_white_box_curve(norm)
        rows.append([series.record.model, *format_percents(curve.compute_accuracy())])
        title = {"l2": "ℓ2", "linf": "ℓ∞"}[norm] + unit
        header = [title, *(f"{size * scale:g}" for size in curve.sizes)]
    return [header, *rows]


def read_attack_checks() -> AttackChecksRecord:
    """Read the output of `scripts.attack_checks`."""
    return AttackChecksRecord.model_validate_json(ATTACK_CHECKS_PATH.read_bytes())


def build_standard_attacks_table() -> Table:
    """The TRADES and Madry networks under the TRADES paper's attack."""
    rows = [["Network", "Images", "PGD steps", "Clean", "Under attack"]]
    for check in read_attack_checks().standard_attacks:
        percents = format_percents([check.clean_accuracy, check.robust_accuracy])
        rows.append([check.model, f"{check.image_count:,}", str(check.steps), *percents])
    return rows


def build_masking_table() -> Table:
    """Robust accuracy under the attacks whose comparison would reveal masked gradients."""
    rows = [["Network", "Images", "PGD", "Transfer", "SPSA", "PGD at 0.7 and 64/255"]]
    for model, group in groupby(read_attack_checks().masking_checks, attrgetter("model")):
        checks = list(group)
        percents = format_percents(check.robust_accuracy for check in checks)
        rows.append([model, str(checks[0].image_count), *percents])
    return rows


def build_soundness_table() -> Table:
    """The outcome of PGD at each image's certified radius."""
    rows = [["Network", "σ", "Images", "Certified", "Fooled"]]
    for check in read_attack_checks().certificate_checks:
        counts = check.image_count, check.certified_count, check.success_count
        rows.append([check.model, f"{check.sigma:g}", *map(str, counts)])
    return rows


BUILDERS: dict[str, Callable[..., Table]] = {
    "models": build_models_table,
    "certified": build_certified_table,
    "radius": build_radius_table,
    "paired": build_paired_table,
    "bounds": build_bounds_table,
    "attack": build_attack_table,
    "standard-attacks": build_standard_attacks_table,
    "masking": build_masking_table,
    "soundness": build_soundness_table,
}


def update_tables(markdown: str) -> str:
    """Return `markdown` with the table after each marker comment rebuilt."""

    def format_match(match: re.Match[str]) -> str:
        name, *arguments = match[2].split()
        header, *rows = BUILDERS[name](*arguments)
        lines = (f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
        return match[1] + "".join(lines)

    return re.sub(r"(<!-- table: (.+) -->\n)(?:\|.*\n)*", format_match, markdown)


if __name__ == "__main__":
    RESULTS_FILE.write_text(update_tables(RESULTS_FILE.read_text("utf-8")), "utf-8")
