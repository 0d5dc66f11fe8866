"""How a fit ended. Compiled code cannot raise, so it returns one of these."""

from enum import IntEnum

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray


class Status(IntEnum):
    """Those before NOT_CONVERGED come with estimates. Studies store the names, not the numbers."""

    CONVERGED = 0
    BOUNDARY_HIGHER = 1
    BOUNDARY = 2
    RHO_TRUNCATED = 3
    POOR_MIXING = 4
    NOT_CONVERGED = 5
    NOT_IDENTIFIED = 6
    SEPARATION = 7
    RANK_DEFICIENT = 8
    PERFECT_FIT = 9
    ALL_SELECTED = 10
    NONE_SELECTED = 11
    INVALID_DATA = 12
    NO_OVERLAP = 13


def status_names(codes: ArrayLike) -> NDArray[np.str_]:
    return np.array([status.name.lower() for status in Status])[np.asarray(codes)]


def first_of(*cases: tuple[Array, Status | Array]) -> Array:
    """The status of the first case that holds, or CONVERGED."""
    status = jnp.int32(Status.CONVERGED)
    for holds, code in reversed(cases):
        status = jnp.where(holds, jnp.int32(code), status)
    return status


def has_estimate(status: Array) -> Array:
    return status < Status.NOT_CONVERGED
