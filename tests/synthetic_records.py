"""Evaluation records with known contents."""

from dataclasses import replace

import numpy as np

import stn_core as stn

# Counts of 1,000 votes on an image of class 0.
UNANIMOUS, INCORRECT, MAJORITY = "0=1000", "1=1000", "0=800 1=200"


def format_rows(columns):
    """Return a TSV from a list of values, or one constant, for each column."""
    row_count = len(columns["idx"])
    values = [v if isinstance(v, list) else [v] * row_count for v in columns.values()]
    rows = [columns, *zip(*values, strict=True)]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def make_run(sigma, counts, **attributes):
    """Return a run of 1,000 votes per image, from each image's counts. Every label is 0."""
    columns = {"idx": list(range(len(counts))), "label": 0, "predict": 0, "radius": 0}
    [run] = stn.read_records(
        format_rows(columns | {"sigma": sigma, "counts_1000": counts}).encode()
    )
    return replace(run, **{"model": "toy", "data": "toy"} | attributes)


def make_unanimous_run(sigma, is_correct, budgets=(1000,), **attributes):
    """Return a run whose votes are unanimous, and correct where `is_correct` is true."""
    image_count, top_class = len(is_correct), np.logical_not(is_correct).astype(int)
    defaults = {
        "idx": np.arange(image_count),
        "label": np.zeros(image_count, int),
        "votes": {n: np.c_[top_class, np.tile([n, 0], (image_count, 1))] for n in budgets},
        "vote_counts": np.full(image_count, max(budgets)),
    }
    return replace(make_run(sigma, [UNANIMOUS]), **defaults | attributes)


def format_cohen_log(indices, labels, radius=0.5):
    """Return a log in the format of Cohen et al.'s code, with every image certified."""
    indices, labels = list(map(int, indices)), list(map(int, labels))
    columns = {"idx": indices, "label": labels, "predict": labels, "radius": radius}
    return format_rows(columns | {"correct": 1, "time": "0:00:15.2"})


def make_radius_run(sigma, radii, target_radius, **attributes):
    """Return a run as `stn evaluate --radius` writes it: radii, and no vote counts."""
    [run] = stn.read_records(format_cohen_log(range(len(radii)), [0] * len(radii), radii).encode())
    protocol = {"sigma": sigma, "target_radii": (target_radius,), "n": 5000, "confidence": 0.999}
    return replace(
        run, **protocol | {"model": "early", "data": "toy", "bound": "cohen"} | attributes
    )
