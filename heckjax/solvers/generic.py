"""Any family's likelihood, with derivatives by autodiff.

A row depends on theta only through a few indices. So autodiff works on those, row by row, and
weighted cross-products of the whitened designs give the score and the information.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag

from heckjax.models import Family
from heckjax.models.likelihood import Data, blocks, designs, observed_outcome
from heckjax.numerics.linalg import cross_products, matmul, whiten
from heckjax.numerics.trees import row_of
from heckjax.runtime import Plan
from heckjax.solvers.problem import Derivatives, Geometry, Problem, data_status
from heckjax.solvers.rows import BLOCK


class Basis(NamedTuple):
    """An equation in coordinates of unit scale: its coefficients are centre + point @ whitener."""

    columns: Array
    whitener: Array
    inverse: Array
    """Takes coefficients, less the centre, back to the point."""
    independent: Array
    centre: Array
    """Least squares on the equation's rough target."""
    spread: Array
    """The scale of the index, which `columns` and `whitener` include."""
    noisy: Array


def basis_of(design: Array, weights: Array, target: Array, scaled: bool) -> Basis:
    share = weights / weights.sum()
    found = whiten(jnp.column_stack([design, target]), lambda c: share[:, None] * c)
    columns, whitener = found.columns[:, :-1], found.whitener[:-1, :-1]
    spread = jnp.where(scaled & found.independent[-1], 1 / found.whitener[-1, -1], 1)
    return Basis(
        columns * spread,
        whitener * spread,
        matmul(design.T * share[None], columns) / spread,
        found.independent[:-1],
        matmul(matmul(share * target, columns), whitener),
        spread,
        found.independent[-1] | (not scaled),
    )


class _Rows(NamedTuple):
    columns: Mapping[str, Array]
    offsets: Mapping[str, Array]
    d: Array
    y: Array
    weights: Array


@partial(jax.jit, static_argnums=0)
def _block_sums(
    family: Family, coefficients: list[Array], rows: _Rows
) -> tuple[Array, Array, Array]:
    """The value, the score, and the Hessian's upper blocks. Jitted so as to be traced once."""
    names = family.equations
    columns = [rows.columns[name] for name in names]
    index = [
        rows.offsets[n] + matmul(b, x) for n, b, x in zip(names, coefficients, columns, strict=True)
    ]

    def total(index: list[Array]) -> Array:
        return (
            rows.weights * family.logpdf(dict(zip(names, index, strict=True)), rows.d, rows.y)
        ).sum()

    (value, first), push = jax.linearize(jax.value_and_grad(total), index)
    # Rows are independent, so moving one index on every row gives all its second derivatives.
    units = jnp.eye(len(names), dtype=value.dtype)
    _, second = jax.vmap(push)(
        [jnp.broadcast_to(e[:, None], (len(names), len(rows.d))) for e in units]
    )
    # Without the barrier, XLA works these out again for each column that they multiply.
    first, second = lax.optimization_barrier((first, second))
    upper, width = [], sum(map(len, columns))
    for a, own in enumerate(columns):
        weighted = jnp.concatenate([second[b][a][None] * columns[b] for b in range(a, len(names))])
        upper.append(jnp.pad(cross_products(own, weighted), ((0, 0), (width - len(weighted), 0))))
    score = jnp.concatenate([matmul(x, g) for x, g in zip(columns, first, strict=True)])
    return value, score, jnp.concatenate(upper)


@dataclass(frozen=True)
class GenericProblem(Problem):
    family: Family
    bases: Mapping[str, Basis]
    rows: _Rows
    """In blocks along a leading axis, with a design's columns before its rows."""
    ends: tuple[Array, Array] | None
    """The blocks that need the whole family come first, then those of its shortcut.

    In lockstep there is one block, and this is None.
    """

    def _stacked(self, field: str) -> list[Array]:
        return [getattr(self.bases[name], field) for name in self.blocks]

    def theta(self, point: Array) -> Array:
        return jnp.concatenate(self._stacked("centre")) + matmul(
            point, block_diag(*self._stacked("whitener"))
        )

    def point(self, theta: Array) -> Array:
        return matmul(
            theta - jnp.concatenate(self._stacked("centre")), block_diag(*self._stacked("inverse"))
        )

    def _over_blocks(self, family: Family, point: Array, first: Any, end: Any) -> tuple[Array, ...]:
        coefficients = [point[self.blocks[name]] for name in family.equations]

        def add(number: Array, total: tuple[Array, ...]) -> tuple[Array, ...]:
            sums = _block_sums(family, coefficients, row_of(self.rows, number))
            return jax.tree.map(jnp.add, total, sums)

        shape = (sum(map(len, coefficients)),)
        zeros = tuple(jnp.zeros(shape * rank, point.dtype) for rank in range(3))
        return add(first, zeros) if end is None else lax.fori_loop(first, end, add, zeros)

    def derivatives(self, point: Array, exact: Array | bool = True) -> Derivatives:
        costly = self.ends and self.ends[0]
        value, score, upper = self._over_blocks(self.family, point, np.uint32(0), costly)
        if self.ends and (cheaper := self.family.shortcut()):
            own, rest = self.blocks["selection"], self._over_blocks(cheaper, point, *self.ends)
            around = own.start, len(point) - own.stop
            value, score = value + rest[0], score + jnp.pad(rest[1], around)
            upper += jnp.pad(rest[2], around)
        # Dropped columns get a quadratic term, which holds their coordinates at zero.
        ridge = jnp.where(jnp.concatenate(self._stacked("independent")), 0, self.size)
        information = jnp.diag(ridge) - jnp.triu(upper) - jnp.triu(upper, 1).T
        return Derivatives(value - (ridge * point**2).sum() / 2, score - ridge * point, information)


def _blocking(
    family: Family, d: Array, weights: Array, plan: Plan
) -> tuple[Callable[..., Array], tuple[Array, Array] | None]:
    """A function that lays out an array's rows in blocks, and `GenericProblem.ends`."""
    n, costly = len(d), weights != 0
    count = 1 if plan.lockstep else -(-n // (2 * BLOCK))
    order: Any = slice(None)
    if family.shortcut() and not plan.lockstep:
        count, order = max(count, min(n // 120, 8)), jnp.argsort(jnp.where(costly, ~d, 2))
        costly &= d
    length = -(-n // count)

    def in_blocks(array: Array, mode: str = "edge") -> Array:
        padded = jnp.pad(
            array[order], [(0, count * length - n)] + [(0, 0)] * (array.ndim - 1), mode
        )
        return jnp.moveaxis(padded.reshape(count, length, *array.shape[1:]), 1, -1)

    def blocks_to_hold(rows: Array) -> Array:
        return (jnp.where(rows[order], jnp.arange(n), 0).max() // length + 1).astype(jnp.uint32)

    ends = None if plan.lockstep else (blocks_to_hold(costly), blocks_to_hold(weights != 0))
    return in_blocks, ends


def generic_problem(family: Family, data: Data, plan: Plan) -> GenericProblem:
    matrices, weights = designs(family, data), data.row_weights
    ones = jnp.ones_like(weights)
    # Unseen outcomes take a value that is seen elsewhere, so that every branch stays finite.
    seen = family.rows_used("y", data.d) & (weights > 0)
    y = jnp.where(seen, observed_outcome(family, data), jnp.nan_to_num(data.y[jnp.argmax(seen)]))
    targets = {outcome.name: family.rough_index(y) for outcome in family.outcomes}
    targets["selection"] = jnp.where(data.d, ones, -ones)
    has_scale = any(parameter.is_scale for parameter in family.parameters)

    def basis(name: str, target: Array, scaled: bool = False) -> Basis:
        used = jnp.where(family.rows_used(name, data.d), weights, 0)
        return basis_of(matrices[name], used, target, scaled)

    bases = {
        n: basis(n, targets[n], has_scale and n != "selection")
        for n in family.equations
        if n in targets
    }
    for parameter in family.parameters:
        start = parameter.start + (
            jnp.log(bases[family.equations[0]].spread) if parameter.is_scale else 0 * ones[0]
        )
        if parameter.name in matrices:
            bases[parameter.name] = basis(parameter.name, start * ones)
        else:
            unit, yes = ones[:1, None], jnp.ones(1, bool)
            bases[parameter.name] = Basis(
                ones[:, None], unit, unit, yes, start[None], ones[0], yes[0]
            )

    in_blocks, ends = _blocking(family, data.d, weights, plan)
    # To stay finite too, an index on a row that does not use it is another row's.
    offsets = {}
    for name, found in bases.items():
        used = family.rows_used(name, data.d) & (weights > 0)
        offset = matmul(matrices.get(name, ones[:, None]), found.centre)
        offsets[name] = in_blocks(jnp.where(used, offset, offset[jnp.argmax(used)]))
    columns = {name: in_blocks(found.columns) for name, found in bases.items()}
    rows = _Rows(columns, offsets, in_blocks(data.d), in_blocks(y), in_blocks(weights, "constant"))

    collinear = jnp.concatenate(
        [~bases[name].independent & (data.picks.get(name, 0) >= 0) for name in family.equations]
    )
    counts = jnp.stack([jnp.where(data.d == side, weights, 0).sum() for side in (False, True)])
    if "selection" not in family.equations:
        counts = counts.at[0].set(1)
    finite = jnp.stack([jnp.isfinite(array).all() for array in (y, *offsets.values())]).all()
    finite &= family.admits(y).all()
    noisy = jnp.stack([found.noisy for found in bases.values()]).all()
    return GenericProblem(
        geometry=Geometry.of(family, blocks(family, data), y.dtype),
        size=weights.sum(),
        constant=jnp.zeros((), y.dtype),
        start=jnp.zeros(len(collinear), y.dtype),
        live=jnp.concatenate([bases[name].independent for name in family.equations]),
        collinear=collinear,
        status=data_status(counts, finite, collinear, noisy),
        family=family,
        bases=bases,
        rows=rows,
        ends=ends,
    )
