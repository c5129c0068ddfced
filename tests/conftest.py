import matplotlib
import numpy as np
import pytest

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def global_seed():
    """Seed what `random_state=None` draws on, so that no test fails by chance."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(scope="session")
def client():
    """Two worker processes on loopback. Tests opt in: it is not Dask's default."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",  # any port: parallel tests each start one
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
