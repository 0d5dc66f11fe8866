"""Normal margins joined by a copula (Smith 2003)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from heckjax.checks import check_choice
from heckjax.errors import DataError
from heckjax.models.binary import Probit
from heckjax.models.family import (
    AnyArray,
    Family,
    Index,
    Parameter,
    Predictions,
    correlation,
    scale,
)
from heckjax.numerics import copulas, normal
from heckjax.numerics.smooth import log_sigmoid


@dataclass(frozen=True)
class _Stretched(Parameter):
    """Unbounded, on a link that reaches strong dependence in a few steps."""

    def natural(self, index: AnyArray) -> AnyArray:
        return 4 * index.__array_namespace__().sinh(index)

    def link(self, value: AnyArray) -> AnyArray:
        return value.__array_namespace__().asinh(value / 4)

    def slope(self, index: AnyArray) -> AnyArray:
        return 4 * index.__array_namespace__().cosh(index)


def _one_sided(low: float) -> Parameter:
    note = (
        f"Dependence has this copula's sign only above theta = {low:g}. At that end, try a "
        "rotation by 90 or 270."
    )
    return Parameter(
        "theta", low=low, dependence=True, reach=6, independent_at_zero=False, at_boundary=note
    )


class _Kind(NamedTuple):
    title: str
    theta: Parameter
    log_odds: Callable[[Array, Array, Array], Array]
    tau: Callable[[Array], Array]


KINDS = {
    "gaussian": _Kind(
        "Gaussian", correlation("theta", 6), copulas.gaussian, lambda t: 2 / jnp.pi * jnp.arcsin(t)
    ),
    "frank": _Kind(
        "Frank", _Stretched("theta", dependence=True, reach=5), copulas.frank, copulas.frank_tau
    ),
    "clayton": _Kind("Clayton", _one_sided(0.0), copulas.clayton, lambda t: 1 - 2 / (t + 2)),
    "gumbel": _Kind("Gumbel", _one_sided(1.0), copulas.gumbel, lambda t: 1 - 1 / t),
    "joe": _Kind("Joe", _one_sided(1.0), copulas.joe, copulas.joe_tau),
    "fgm": _Kind("FGM", correlation("theta", 6), copulas.fgm, lambda t: 2 * t / 9),
    "amh": _Kind("AMH", correlation("theta", 6), copulas.amh, copulas.amh_tau),
}


@dataclass(frozen=True, init=False)
class Copula(Family):
    """Rotation by 90 reflects selection's margin, by 270 the outcome's, and by 180 both.

    `theta` is the unrotated copula's. Kendall's `tau` has the rotation's sign.
    """

    kind: str
    rotation: int
    unselected = Probit()

    def __init__(self, name: str, rotation: int = 0) -> None:
        if rotation not in (0, 90, 180, 270):
            raise DataError(f"rotation must be 0, 90, 180 or 270; got {rotation!r}.")
        object.__setattr__(self, "kind", check_choice("A copula", str(name).lower(), list(KINDS)))
        object.__setattr__(self, "rotation", int(rotation))

    @property
    def name(self) -> str:
        return f"{KINDS[self.kind].title}{f' {self.rotation}' * bool(self.rotation)} copula"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return scale(), KINDS[self.kind].theta

    def _log_odds(self, index: Index, residual: Array) -> Array:
        """Of selection, given the outcome's standardised error."""
        kind = KINDS[self.kind]
        first, second = (-1 if self.rotation in turned else 1 for turned in ((90, 180), (180, 270)))
        return first * kind.log_odds(
            -first * index["selection"], second * residual, kind.theta.natural(index["theta"])
        )

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        residual = (y - index["outcome"]) * jnp.exp(-index["sigma"])
        seen = (
            normal.log_pdf(residual) - index["sigma"] + log_sigmoid(self._log_odds(index, residual))
        )
        return jnp.where(d, seen, normal.log_cdf(-index["selection"]))

    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        shape, dtype = index["selection"].shape, index["selection"].dtype
        residual = jax.random.normal(first, shape, dtype)
        d = self._log_odds(index, residual) + jax.random.logistic(second, shape, dtype) > 0
        return d, index["outcome"] + jnp.exp(index["sigma"]) * residual

    def derived(self, index: Index) -> Mapping[str, Array]:
        kind = KINDS[self.kind]
        return {
            "tau": (-1 if self.rotation % 180 else 1) * kind.tau(kind.theta.natural(index["theta"]))
        }

    def _mean(self, sign: int, index: Index) -> Array:
        mean = index["outcome"]
        grid = jnp.linspace(-10, 10, 321, dtype=mean.dtype).reshape(-1, *[1] * mean.ndim)
        rows = {name: index[name][None] for name in ("selection", "theta")}
        mass = jax.nn.softmax(
            normal.log_pdf(grid) + log_sigmoid(sign * self._log_odds(rows, grid)), axis=0
        )
        return mean + jnp.exp(index["sigma"]) * (mass * grid).sum(0)

    def predictions(self) -> Predictions:
        return {
            **super().predictions(),
            "unconditional": lambda index: index["outcome"],
            "conditional_selected": partial(self._mean, 1),
            "conditional_unselected": partial(self._mean, -1),
        }
