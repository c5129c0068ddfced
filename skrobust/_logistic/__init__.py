"""Logistic regression against the worst distribution in a KL ball."""
