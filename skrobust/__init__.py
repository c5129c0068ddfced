"""scikit-learn estimators for data that will shift or is scarce."""

__version__ = "0.1.0"

__all__: list[str] = []
