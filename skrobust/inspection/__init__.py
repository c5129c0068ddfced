"""Look inside a model."""

from skrobust.inspection._critical_radius import critical_radius

__all__ = ["critical_radius"]
