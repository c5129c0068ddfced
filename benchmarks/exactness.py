"""Certify default fits on real data, at radii from 1e-4 to 20.

Usage: python benchmarks/exactness.py FOLDER [--shift classes] [--l1-ratio 1]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from _data import load, make_preprocessor, names, print_table
from _gap import duality_gap
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from skrobust import KLRobustLogisticRegression

RADII = [1e-4, 1e-3, 0.01, 0.1, 0.3, 1, 3, 20]


def samples(folder, name):
    """Yield up to 5,000 shuffled rows, then 7 rows a class, with their groups."""
    X, y, domain = load(folder, name)
    shuffled = y.sample(frac=1, random_state=0)
    if domain is None:
        domain = pd.Series(np.random.default_rng(0).integers(4, size=len(y)))
    groups = domain.astype(str) + "/" + y.astype(str)
    few = shuffled.groupby(shuffled).head(7)
    for size, rows in {"5,000": shuffled.index[:5_000], "7 a class": few.index}.items():
        encoded = make_preprocessor().fit_transform(X.loc[rows])
        yield size, encoded, y[rows].to_numpy(), groups[rows].to_numpy(str)


def certify(model, X, y, groups):
    start = time.perf_counter()
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X, y, sample_group=groups)
    categories = [warning.category.__name__ for warning in caught]
    return {
        "seconds": time.perf_counter() - start,
        "iterations": model.n_iter_[0],
        "gap": abs(duality_gap(model, X, y, sample_group=groups)),
        "collapsed": "CollapseWarning" in categories,
        "warned": ConvergenceWarning.__name__ in categories,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--shift", default="samples")
    parser.add_argument("--l1-ratio", type=float, default=0.0)
    parser.add_argument("--sets", nargs="+", help="by default, all in the folder")
    args = parser.parse_args()

    records = []
    for name in tqdm(args.sets or names(args.folder), disable=None):
        for size, *data in samples(args.folder, name):
            for radius in RADII:
                model = KLRobustLogisticRegression(
                    radius, shift=args.shift, l1_ratio=args.l1_ratio
                )
                record = {"set": name, "rows": size, "radius": radius}
                record |= certify(model, *data)
                records.append(record)
                if record["warned"] or record["gap"] > 1e-6 or record["seconds"] > 5:
                    tqdm.write(str(record))

    summary = (
        pd.DataFrame(records)
        .groupby("rows")
        .agg(
            fits=("gap", "size"),
            collapsed=("collapsed", "sum"),
            warned=("warned", "sum"),
            largest_gap=("gap", "max"),
            median_iterations=("iterations", "median"),
            most_iterations=("iterations", "max"),
            longest_seconds=("seconds", "max"),
        )
    )
    print_table(["rows", *summary], summary.itertuples(), ".2g")


if __name__ == "__main__":
    main()
