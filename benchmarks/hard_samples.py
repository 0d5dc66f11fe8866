"""Seeded small samples on which a search for the highest maximum is hard.

X is a constant and x. Z is X, and z as well if there is an exclusion restriction.
"""

from typing import NamedTuple

import numpy as np


class Design(NamedTuple):
    n: int
    a: tuple[float, float]
    """atanh(rho) is a[0] + a[1] x, or for the switching model a[0] if unselected and else a[1]."""
    errors: str = "normal"
    """One of "normal", "skewed" (the outcome alone) and "t" (jointly, 3 degrees of freedom)."""
    exclusion: bool = True


KINDS = {
    "heckman": {
        "small": Design(100, (1.3, 0)),
        "skewed": Design(200, (0.4, 0), "skewed", exclusion=False),
        "heavy_tails": Design(100, (0.9, 0), "t", exclusion=False),
    },
    "switching": {
        "small": Design(100, (-0.5, 1.1)),
        "skewed": Design(200, (0.4, 0.4), "skewed", exclusion=False),
        "heavy_tails": Design(150, (0.3, 0.9), "t", exclusion=False),
    },
    "varying": {
        "small": Design(100, (0.8, 0.5)),
        "skewed": Design(200, (0.4, 0.3), "skewed"),
        "no_exclusion": Design(200, (0.5, 0.3), exclusion=False),
    },
    "heckprobit": {
        "small": Design(100, (0.55, 0)),
        "skewed": Design(200, (1.0, 0), "skewed"),
        "no_exclusion": Design(200, (0.55, 0), exclusion=False),
    },
}


def hard_samples(model, kind, count, seed=0):
    """(X, Z, D, y), with samples along the first axis and NaN for unseen outcomes.

    A larger `count` only adds samples at the end.
    """
    design = KINDS[model][kind]
    streams = np.random.default_rng([seed, *f"{model} {kind}".encode()]).spawn(count)
    samples = [_draw(model, design, rng) for rng in streams]
    return tuple(map(np.stack, zip(*samples, strict=True)))


def _draw(model, design, rng):
    n = design.n
    x, z, u, noise = rng.normal(size=(4, n))
    if design.errors == "skewed":
        noise = (rng.chisquare(2, n) - 2) / 2
    if design.errors == "t":
        u, noise = np.sqrt(3 / rng.chisquare(3, n)) * [u, noise]
    X = np.column_stack([np.ones(n), x])
    Z = np.column_stack([X, z]) if design.exclusion else X
    D = Z @ [0.2, 0.8, 0.8][: Z.shape[1]] + u > 0

    a = np.where(D, design.a[1], design.a[0]) if model == "switching" else X @ design.a
    error = np.tanh(a) * u + noise / np.cosh(a)
    if model == "switching":
        return X, Z, D, x + D + error
    y = -0.3 + 0.7 * x + error > 0 if model == "heckprobit" else 1 + x + error
    return X, Z, D, np.where(D, y, np.nan)
