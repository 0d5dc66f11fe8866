"""The likelihood as a building block for a model of your own."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from heckjax.models import Family, family_for


def logpdf(
    d: ArrayLike, y: ArrayLike, *, model: str | Family = "heckman", **values: ArrayLike
) -> Array:
    """Each row's log-density, from its linear indices and error parameters on their natural scale.

    For the Heckman model, `values` are `selection`, `outcome`, `sigma` and `rho`; each is a
    scalar or has a value for each row. Sum the result into `numpyro.factor`.
    """
    family = family_for(model)
    if set(values) != set(family.equations):
        raise ValueError(
            f"the {family.name} model takes {', '.join(family.equations)}; got {', '.join(values)}"
        )
    dtype = jnp.result_type(y, *values.values(), float)
    d, y, *arrays = jnp.broadcast_arrays(
        jnp.asarray(d, bool), *(jnp.asarray(v, dtype) for v in (y, *values.values()))
    )
    index = dict(zip(values, arrays, strict=True))
    index |= {
        parameter.name: parameter.link(index[parameter.name]) for parameter in family.parameters
    }
    index |= {
        o.name: jnp.where(family.rows_used(o.name, d), index[o.name], 0) for o in family.outcomes
    }
    seen = family.rows_used("y", d)
    return family.logpdf(index, d, jnp.where(seen, y, jnp.nan_to_num(y.ravel()[seen.argmax()])))
