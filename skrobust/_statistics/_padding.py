"""Lay domains of unequal sizes side by side, for one array operation to serve many."""

from collections.abc import Iterator

import numpy as np

from skrobust._typing import Array


def pad_domains(
    order: Array, sizes: Array, size_ratio: float, batch_rows: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield batches of domains of like size: their indices, rows, and which are real.

    `order` lists the rows domain by domain. In a batch, sizes differ by a factor under
    `size_ratio`, and each domain repeats its first row up to the longest one's size.
    """
    starts = np.cumsum(sizes) - sizes
    levels = np.floor(np.log2(sizes) / np.log2(size_ratio))
    for level in np.unique(levels):
        alike = np.flatnonzero(levels == level)
        step = max(batch_rows // sizes[alike].max(), 1)
        for domains in np.split(alike, range(step, len(alike), step)):
            places = np.arange(sizes[domains].max())
            is_real = places < sizes[domains, None]
            yield domains, order[starts[domains, None] + places * is_real], is_real
