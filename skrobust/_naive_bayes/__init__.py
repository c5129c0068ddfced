"""Naive Bayes that says how much contamination each prediction survives."""
