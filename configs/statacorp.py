"""The design of StataCorp's study, and an example of writing your own."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

import heckjax as hj


def draw(key, n: int, rho: float):
    for_regressors, for_errors = jax.random.split(key)
    x1, x2, *uniform = jax.random.uniform(for_regressors, (5, n))
    x3 = x1 + uniform[0]
    z1 = x3 + uniform[1]
    z2 = z1 + x1 + uniform[2]
    v, other = jax.random.normal(for_errors, (2, n))
    u = rho * v + jnp.sqrt(1 - rho**2) * other

    X = jnp.column_stack([jnp.ones(n), x1, x2, x3])
    Z = jnp.column_stack([jnp.ones(n), z1, z2])
    beta = jnp.array([0.5, 1.0, -2.0, 3.0])
    gamma = jnp.array([-2 - ndtri(0.6), -2.0, 2.0])  # seen where Phi(-2 - 2 z1 + 2 z2 + v) > 0.6
    D = Z @ gamma + v > 0
    truth = {"outcome": beta, "selection": gamma, "sigma": 2.0, "rho": rho, "lambda": 2 * rho}
    return hj.Draw(X, Z, D, jnp.where(D, X @ beta + 2 * u, jnp.nan), truth)
