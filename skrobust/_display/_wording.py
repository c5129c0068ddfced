"""How domains and numbers are written, in tables and in plots alike."""

from typing import Any

import numpy as np

from skrobust._typing import Array

# The decimals of a score of the usual size, and the significant digits of a small one.
_DIGITS = 3
# A score that needs more decimals is 0 for any reader.
_MAX_DECIMALS = 7
# The relative error of a single-precision number that has been through text.
_SINGLE_MATCH = 1e-13


def decimals_for(*values: float) -> int:
    """Return the decimals that show the first digits of the largest of some values."""
    largest = max((abs(v) for v in values if np.isfinite(v)), default=0) or 1
    decimals = _DIGITS - 1 - int(np.floor(np.log10(largest)))
    return min(max(decimals, _DIGITS), _MAX_DECIMALS)


def count_of(count: int, thing: str) -> str:
    """Return a count with its noun."""
    return f"{count:,} {thing}" + "s" * int(count != 1)


def list_first(names: list[str], limit: int) -> str:
    """Return the first few names, and the count of any others."""
    more = f" and {len(names) - limit:,} more" * (len(names) > limit)
    return ", ".join(names[:limit]) + more


def name_domains(names: Array) -> list[str]:
    """Return each domain's name as one line of text."""
    return [" ".join(_name(name).split()) for name in names]


def _name(name: Any) -> str:
    if isinstance(name, tuple):
        return ", ".join(map(_name, name))
    if isinstance(name, float | np.floating) and not float(name).is_integer():
        # Codes such as 6.8 often come through single precision, as 6.80000019.
        single = np.float32(name)
        error = abs(float(single) / float(name) - 1)
        return str(single if error < _SINGLE_MATCH else name)
    if isinstance(name, np.datetime64):
        return str(np.datetime_as_string(name, unit="auto")).replace("T", " ")
    if isinstance(name, np.timedelta64):
        return str(name.astype("m8[us]").item()).removesuffix(", 0:00:00")
    return str(name)
