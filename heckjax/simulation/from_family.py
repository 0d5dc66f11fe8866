"""A design for any family: normal regressors, and the family's own sampler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.checks import bind, check_count, check_number, check_vector
from heckjax.errors import DataError
from heckjax.models import Family, Parameter, family_for
from heckjax.numerics.linalg import matmul
from heckjax.simulation.designs import (
    MOST_ROWS,
    Design,
    Draw,
    heckman_design,
    normal_rows,
    term_names,
    with_intercept,
)


@dataclass(frozen=True)
class FamilyDraw:
    family: Family

    def __call__(
        self, key: Array, *, n: int, model: str, gamma: Array, effect: Array, **values: Array
    ) -> Draw:
        family, (for_regressors, for_errors) = self.family, jax.random.split(key)
        betas = {o.name: values[o.name.replace("outcome", "beta")] for o in family.outcomes}
        kx = len(next(iter(betas.values())))
        columns = with_intercept(normal_rows(for_regressors, n, max(kx, len(gamma)) - 1))
        X, Z = columns[:, :kx], columns[:, : len(gamma)]
        errors = {p.name: p.link(values[p.name]) for p in family.parameters}
        index = {name: matmul(X, beta) for name, beta in betas.items()}
        index["selection"] = matmul(Z, gamma)
        index |= {name: jnp.full(n, value) for name, value in errors.items()}
        D, y = family.sample(for_errors, index)
        if family.selection_is_regressor:
            X, y = jnp.column_stack([X, D]), y + effect * D
            betas["outcome"] = jnp.append(betas["outcome"], effect)
        natural = {name: values[name] for name in errors}
        truth = {**betas, "selection": gamma, **natural, **family.derived(errors)}
        return Draw(X, Z, D, jnp.where(family.rows_used("y", D), y, jnp.nan), truth)


def family_design(
    model: str | Family,
    n: int = 1000,
    gamma: Sequence[float] = (0.25, 0.5, -0.5, 1.0),
    **given: Any,
) -> Design:
    """`given` has `beta` (or `beta0` and `beta1`), each error parameter, and any `effect`."""
    family = family_for(model)
    values: dict[str, Any] = {
        "model": repr(family),
        "gamma": check_vector("gamma", gamma),
        "effect": 0.0,
    }
    names = [outcome.name.replace("outcome", "beta") for outcome in family.outcomes]
    for name in names:
        values[name] = check_vector(name, given.pop(name, (0.5, 0.5, -0.5)))
    for p in family.parameters:
        usual = p.natural(np.float64(p.start + 0.5 * p.dependence))
        wanted = f"between {p.low:g} and {p.high:g}"
        value = given.pop(p.name, round(float(usual), 2))
        values[p.name] = check_number(p.name, value, partial(_inside, p), wanted)
    if family.selection_is_regressor:
        values["effect"] = check_number(
            "effect", given.pop("effect", 1.0), lambda _: True, "a number"
        )
    for name in given:
        raise DataError(f"A design for the {family.name} model has no setting {name!r}.")
    widths, kz = {len(values[name]) for name in names}, len(values["gamma"])
    if len(widths) != 1:
        raise DataError(f"A design needs {' and '.join(names) or 'an outcome'}, of one length.")
    values["n"] = check_count("n", n, max(*widths, kz) + 3, MOST_ROWS)
    terms: Mapping[str, list[str]] = term_names(widths.pop(), kz)
    terms["outcome"].extend(["d"] * family.selection_is_regressor)
    return Design(FamilyDraw(family), values, terms)


def design_for(model: str | Family = "heckman", **values: Any) -> Design:
    """The Heckman model has a design of its own, with more to vary."""
    if model == "heckman":
        return heckman_design(**bind(heckman_design, values, 0, "The design"))
    return family_design(model, **values)


def _inside(parameter: Parameter, value: float) -> bool:
    return parameter.low < value < parameter.high
