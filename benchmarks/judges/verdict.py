"""What a judge says of each sample in a stack."""

from typing import NamedTuple

import numpy as np


class Verdict(NamedTuple):
    """A separated sample is not searched, and its numbers are NaN."""

    interior: np.ndarray
    """The log-likelihood at the highest interior local maximum, or -inf."""
    boundary: np.ndarray
    """The highest limit as some |rho| goes to 1, or maximum too far out to count as interior."""
    where_interior: np.ndarray
    """A row for each sample: atanh(rho), the two atanh(rho)'s, or (a0, a1). NaN if none."""
    where_boundary: np.ndarray
    """A point far enough out to have the boundary's value."""
    separated: np.ndarray


def highest_of_each(count, sets, value, a, is_interior, is_boundary):
    """The first four fields of a `Verdict`, from candidates in the samples numbered `sets`."""
    best, where = np.full((2, count), -np.inf), np.full((2, count, a.shape[1]), np.nan)
    for kind, counts in enumerate((is_interior, is_boundary)):
        np.fmax.at(best[kind], sets[counts], value[counts])
        top = counts & (value == best[kind, sets])
        where[kind, sets[top]] = a[top]
    return *best, *where
