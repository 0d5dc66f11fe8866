"""A design whose parameters are drawn from the priors in calibration.toml."""

import jax
import jax.numpy as jnp

import heckjax as hj


def draw(key, n: int):
    keys = jax.random.split(key, 5)
    beta = jax.random.normal(keys[0], (2,))
    gamma = 0.7 * jax.random.normal(keys[1], (3,))
    sigma = jnp.exp(0.5 * jax.random.normal(keys[2]))
    rho = jax.random.uniform(keys[3], minval=-1, maxval=1)
    x, z, u, v = jax.random.normal(keys[4], (4, n))

    Z = jnp.column_stack([jnp.ones(n), x, z])
    X, D = Z[:, :2], Z @ gamma + u > 0
    y = X @ beta + sigma * (rho * u + jnp.sqrt(1 - rho**2) * v)
    truth = {"outcome": beta, "selection": gamma, "sigma": sigma, "rho": rho, "lambda": rho * sigma}
    return hj.Draw(X, Z, D, jnp.where(D, y, jnp.nan), truth)
