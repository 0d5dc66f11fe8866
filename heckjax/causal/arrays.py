"""What lets one piece of matching code run on NumPy arrays and under `jit`.

Matching is mostly sorting, at which NumPy is several times faster than XLA on a CPU and needs no
compiling, while a study must trace it. So shapes never depend on values, and `xp` is either.
"""

from typing import Any

import numpy as np

from heckjax.models.family import AnyArray


def namespace(array: AnyArray) -> Any:
    return array.__array_namespace__()


def add_at(places: AnyArray, values: AnyArray, length: int) -> AnyArray:
    xp = namespace(values)
    if xp is np:
        return np.bincount(places, values, length)
    return xp.zeros(length, values.dtype).at[places].add(values)


def prefix_sums(values: AnyArray) -> AnyArray:
    """Along the last axis, from zero, so that a window's sum is a difference of two."""
    return namespace(values).cumulative_sum(values, axis=-1, include_initial=True)


def ratio(top: AnyArray, bottom: AnyArray) -> AnyArray:
    """Zero where the denominator is."""
    return top * (bottom != 0) / (bottom + (bottom == 0))


def least_squares(design: AnyArray, target: AnyArray, weights: AnyArray) -> AnyArray:
    """The fitted values, on every row, of a weighted regression with an intercept."""
    xp, share = namespace(target), weights / weights.sum()
    centred = design - share @ design
    centred = ratio(centred, xp.sqrt(share @ centred**2) + 1e-9 * xp.abs(share @ design))
    weighted = centred.T * share
    gram = weighted @ centred
    return share @ target + centred @ (
        xp.linalg.pinv(gram, rtol=1e-10, hermitian=True) @ (weighted @ target)
    )
