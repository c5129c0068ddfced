"""Check the bounds and the promises on simulated sites, against each site's true value.

Usage: python benchmarks/coverage.py [bounds] [promises] [--every N] [--save FOLDER]

It needs no data. See docs/results/validation.md and docs/results/promises.md.
"""

import argparse
import runpy
import warnings
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from _data import print_table
from scipy import stats
from tqdm import tqdm

from skrobust import SelectiveClassifier

MADE_UP = runpy.run_path(str(Path(__file__).parents[1] / "tests/made_up_sites.py"))
World, bound = MADE_UP["World"], MADE_UP["bound"]

CONFIDENCE = 0.9
LEAST_COVERAGE = 0.85
MOST_BROKEN = 0.13
# The bound over the true quantile is judged from so many domains and expected events.
MOST_RATIO, MIN_SITES, MIN_EVENTS = 1.4, 10, 30
# Old sites are drawn in rounds, until a setting is clearly on one side of its target.
ROUND = 20
CLEARLY = 2.5  # standard errors
# A promise asks for this share of the model's mean error rate.
ASKED_ERROR = 0.7

EQUAL_SIZES = [(3, 50), (3, 5000), (5, 200), (10, 20), (10, 1000), (30, 300), (50, 20)]
EQUAL_SIZES += [(50, 100), (100, 30), (300, 10), (300, 50), (1000, 2)]
SIZES = {f"{g:,} of {n:,}": np.full(g, n) for g, n in EQUAL_SIZES} | {
    "1 of 5,000 and 10 of 12": np.array([5000] + [12] * 10),
    "40 of 2 to 2,000": np.geomspace(2, 2000, 40).astype(int),
}
FEW_SIZES = ["3 of 5,000", "10 of 1,000", "300 of 10", "40 of 2 to 2,000"]
OFFSETS = {
    "None": (0.0, None),
    "Normal, 0.3": (0.3, None),
    "Normal, 0.6": (0.6, None),
    "Normal, 1": (1.0, None),
    "Student's t(3), 0.4": (0.4, stats.t(3)),
}
# The number of classes, and the weights.
ROWS = {
    "Two classes": (2, None),
    "Thinned and weighted": (2, "thinned"),
    "Survey weights": (2, "survey"),
    "4 classes": (4, None),
    "10 classes": (10, None),
}
KEYS = ["Rows", "Positives", "Offsets", "Sites"]


def settings(positives, offsets, sizes, few_offsets, few_sizes):
    """Return a full grid for two classes, and a coarse one for the other rows."""
    plain, *others = ROWS
    coarse = product(others, [0.01, 0.5], few_offsets, few_sizes)
    return [*product([plain], positives, offsets, sizes), *coarse]


@cache
def make_world(rows, positives, offsets):
    spread, shape = OFFSETS[offsets]
    return World(positives, spread, ROWS[rows][0], shape)


def repeat(setting, trial, target, max_draws):
    """Return the trials' results. The first of each is a share to hold to `target`."""
    world, found = make_world(*setting[:3]), []
    rng = np.random.default_rng(list(repr(setting).encode()))
    while len(found) < max_draws:
        for _ in range(ROUND):
            drawn = world.draw(rng, SIZES[setting[3]], ROWS[setting[0]][1])
            found.append(trial(world, drawn))
        shares = np.array(found)[:, 0]
        if abs(shares.mean() - target) > CLEARLY * stats.sem(shares):
            break
    return np.array(found).T


def check_bound(setting, metric):
    truth = make_world(*setting[:3]).true_losses(metric)

    def trial(world, drawn):
        found = bound(world, drawn, metric)
        return np.mean(truth <= found), found

    covered, bounds = repeat(setting, trial, LEAST_COVERAGE, max_draws=300)
    sizes, ratio = SIZES[setting[3]], np.nan
    if len(sizes) >= MIN_SITES and setting[1] * sizes.sum() >= MIN_EVENTS:
        ratio = np.median(bounds) / np.quantile(truth, CONFIDENCE)
    return {"covers": covered.mean(), "error": stats.sem(covered), "ratio": ratio}


def check_promise(setting, kind):
    world = make_world(*setting[:3])
    accuracy = 1 - ASKED_ERROR * world.error.mean()
    by_class = dict.fromkeys(range(world.proba.shape[1]), 0.5) | {0: accuracy}
    model = SelectiveClassifier(
        world.model,
        accuracy=by_class if kind == "Each class" else accuracy,
        miss_rate={1: 0.2} if kind == "With a miss rate" else None,
    )

    def trial(world, drawn):
        model.fit(drawn.X, drawn.y, drawn.site, sample_weight=drawn.weight)
        return world.broken(model), model.accept(world.X).mean()

    broken, accepted = repeat(setting, trial, MOST_BROKEN, max_draws=100)
    return {
        "broken": broken.mean(),
        "error": stats.sem(broken),
        "accepted": accepted.mean(),
    }


def collect(check, grid, kinds, every):
    return pd.DataFrame(
        dict(zip(KEYS, setting, strict=True), Kind=kind) | check(setting, kind)
        for setting, kind in tqdm(list(product(grid, kinds))[::every], disable=None)
    )


def show(records, summary, missed):
    """Print the summary by each key in turn, and then every setting that missed."""
    for key in ["Kind", *KEYS]:
        rows = [
            (name, *summary(p).values()) for name, p in records.groupby(key, sort=False)
        ]
        print_table([key, *summary(records)], rows)
    print_table(list(records), records[missed].itertuples(index=False))


def bounds(every):
    grid = settings(
        [0.002, 0.01, 0.05, 0.2, 0.5],
        list(OFFSETS),
        SIZES,
        list(OFFSETS)[-2:],
        FEW_SIZES,
    )
    records = collect(check_bound, grid, ["log_loss", "brier", "accuracy"], every)

    def summary(part):
        return {
            "Settings": len(part),
            "Mean coverage": f"{part.covers.mean():.1%}",
            "Least": f"{part.covers.min():.1%}",
            f"Under {LEAST_COVERAGE:.0%}": np.sum(part.covers < LEAST_COVERAGE),
            "Median ratio": part.ratio.dropna().median(),
            "Largest": part.ratio.max(),
            f"Over {MOST_RATIO}": np.sum(part.ratio > MOST_RATIO),
            "Of": part.ratio.count(),
        }

    show(
        records,
        summary,
        (records.covers < LEAST_COVERAGE) | (records.ratio > MOST_RATIO),
    )
    return records


def promises(every):
    sizes = [
        *FEW_SIZES,
        "5 of 200",
        "300 of 50",
        "1,000 of 2",
        "1 of 5,000 and 10 of 12",
    ]
    offsets = list(OFFSETS)[-2:]
    grid = settings([0.002, 0.05, 0.5], offsets, sizes, offsets[:1], FEW_SIZES[1:3])
    records = collect(
        check_promise, grid, ["One accuracy", "Each class", "With a miss rate"], every
    )

    def summary(part):
        return {
            "Settings": len(part),
            "Mean broken": f"{part.broken.mean():.1%}",
            "Most": f"{part.broken.max():.1%}",
            f"Over {MOST_BROKEN:.0%}": np.sum(part.broken > MOST_BROKEN),
            "Mean accepted": f"{part.accepted.mean():.0%}",
        }

    show(records, summary, records.broken > MOST_BROKEN)
    return records


def main():
    studies = {"bounds": bounds, "promises": promises}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(studies)}")
    parser.add_argument("--every", type=int, default=1, help="run one setting in N")
    parser.add_argument("--save", help="a folder for a CSV file of every setting")
    options = parser.parse_args()
    if unknown := set(options.studies) - set(studies):
        parser.error(f"no such study: {', '.join(unknown)}")
    warnings.filterwarnings("ignore", "SelectiveClassifier accepts nothing")
    warnings.filterwarnings(
        "ignore", "A constant would keep|Every domain holds a single"
    )
    for name in options.studies or studies:
        records = studies[name](options.every)
        if options.save:
            records.to_csv(Path(options.save, f"{name}.csv"), index=False)


if __name__ == "__main__":
    main()
