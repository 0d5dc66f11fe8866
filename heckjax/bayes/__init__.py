"""Priors, the posterior, and NUTS."""
