"""Fit data on disk that is larger than the workers' memory, on a local Dask cluster.

Usage: python benchmarks/out_of_core.py [--gigabytes 4.4] [--directory PATH]
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from _data import print_table
from distributed import Client, LocalCluster, SchedulerPlugin
from tqdm import trange

from skrobust import KLRobustLogisticRegression, RobustNaiveBayes

N_WORKERS, WORKER_LIMIT = 2, 1e9  # bytes
N_FEATURES, CHUNK_ROWS = 50, 100_000


class Passes(SchedulerPlugin):
    """Count the submitted graphs, each of which reads the data once."""

    count = 0

    def update_graph(self, scheduler, **details):
        self.count += 1


def write_data(folder, n_chunks):
    """Write one Parquet file a chunk: normal columns, and labels from their logits."""
    rng = np.random.default_rng(0)
    coef = rng.normal(size=N_FEATURES)
    coef *= 2 / np.linalg.norm(coef)
    for i in trange(n_chunks, desc="writing", disable=None):
        X = rng.normal(size=(CHUNK_ROWS, N_FEATURES))
        table = pd.DataFrame(X).add_prefix("x")
        table["colour"] = np.array(["red", "green", None])[(X[:, :2] > 1).sum(axis=1)]
        table["y"] = X @ coef > rng.logistic(size=CHUNK_ROWS)
        path = folder / f"{i:05}.parquet"
        table.to_parquet(path, compression=None, use_dictionary=["colour"])
    return sorted(folder.iterdir())


def logistic(files):
    table = dd.read_parquet(files)
    model = KLRobustLogisticRegression().fit(
        table.drop(columns=["colour", "y"]), table.y
    )
    return np.append(model.coef_, model.intercept_)


def naive_bayes(files):
    table = dd.read_parquet(files)
    model = RobustNaiveBayes().fit(table.drop(columns="y"), table.y)
    return np.concatenate(model.feature_log_prob_, axis=None)


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # kB on Linux


def measure(fit, files, restart_after=None):
    """Return the parameters, seconds, passes and peak memory, on a new cluster."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(
            n_workers=N_WORKERS, memory_limit=WORKER_LIMIT, **options
        ) as local,
        Client(local) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        local.scheduler.add_plugin(passes := Passes())
        start = time.perf_counter()
        running = thread.submit(fit, files)
        if restart_after:
            time.sleep(restart_after)
            assert not running.done()
            client.restart_workers([next(iter(client.nthreads()))])
        parameters = running.result()
        seconds = time.perf_counter() - start
        return parameters, seconds, passes.count, max(client.run(peak_bytes).values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.4)
    parser.add_argument("--directory", help="where to write the temporary files")
    args = parser.parse_args()
    n_chunks = round(args.gigabytes * 1e9 / (8 * N_FEATURES * CHUNK_ROWS))

    rows = []
    with tempfile.TemporaryDirectory(dir=args.directory) as folder:
        files = write_data(Path(folder), n_chunks)
        size = sum(file.stat().st_size for file in files)
        print(
            f"{n_chunks * CHUNK_ROWS:,} rows, {size / 1e9:.1f} GB on disk, "
            f"{N_WORKERS} workers limited to {WORKER_LIMIT / 1e9:.1f} GB each\n"
        )
        for fit in logistic, naive_bayes:
            parameters, seconds, passes, peak = measure(fit, files)
            _, tenth, _, _ = measure(fit, files[: n_chunks // 10])
            again, longer, _, _ = measure(fit, files, restart_after=seconds / 2)
            change = f"{np.abs(again - parameters).max():.1g}"
            rows.append(
                [fit.__name__, seconds, passes, peak / 1e6, tenth, longer, change]
            )
    header = [
        "Fit",
        "Seconds",
        "Passes",
        "Peak worker MB",
        "Seconds, a tenth of the rows",
        "Seconds with a restart",
        "Largest change of a parameter by the restart",
    ]
    print_table(header, rows, ".0f")


if __name__ == "__main__":
    main()
