"""Save the figures of the docs."""

from pathlib import Path

import matplotlib.pyplot as plt

FOLDER = Path(__file__).parents[1] / "docs" / "figures"


def subplots(n_rows, n_columns, **options):
    size = (max(4.2 * n_columns, 5.5), 3.5 * n_rows)
    return plt.subplots(
        n_rows, n_columns, figsize=size, layout="constrained", **options
    )


def save(figure, folder, name):
    Path(folder).mkdir(parents=True, exist_ok=True)
    figure.savefig(Path(folder, f"{name}.png"), dpi=85)
    plt.close(figure)
