import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import heckjax as hj
from heckjax.models import Heckman
from heckjax.models.likelihood import Data, pointwise
from heckjax.runtime import Plan
from heckjax.solvers.likelihoods import make_problem
from heckjax.solvers.machine import fit_independent
from heckjax.solvers.profile import profile

THETA = np.array([0.8, 1.1, -0.4, 0.2, 0.6, -0.4, 0.9, 0.1, 0.7])


def arrays(n=400, **design):
    return [array[0] for array in hj.simulate(n, **design)]


def test_loglik_is_the_textbook_formula(x64):
    X, Z, D, y = arrays()
    sigma, rho = np.exp(THETA[7]), np.tanh(THETA[8])
    r, index = (y - X @ THETA[:3]) / sigma, Z @ THETA[3:7]
    seen = (
        stats.norm.logpdf(r)
        - np.log(sigma)
        + stats.norm.logcdf((index + rho * r) / np.sqrt(1 - rho**2))
    )
    assert_allclose(
        hj.loglik(THETA, X, Z, D, y), np.where(D, seen, stats.norm.logcdf(-index)).sum(), rtol=1e-13
    )


def test_unselected_rows_reach_no_value_or_derivative(x64):
    X, Z, D, y = arrays()
    dirty = np.where(D[:, None], X, [np.nan, np.inf, -np.inf]), Z, D, np.where(D, y, -np.inf)
    everything = jax.jit(
        lambda *a: (jax.value_and_grad(hj.loglik, (0, 1, 4))(*a), jax.hessian(hj.loglik)(*a))
    )
    found, clean = everything(THETA, *dirty), everything(THETA, X, Z, D, np.nan_to_num(y))
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(clean), strict=True):
        assert np.isfinite(a).all()
        assert_allclose(a, b)


def test_loglik_works_in_float32_under_strict_settings_and_vmap():
    batch = [jnp.asarray(array) for array in hj.simulate(400, 3)]
    theta = jnp.asarray(THETA)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found = jax.vmap(jax.jit(jax.grad(hj.loglik)), (None, 0, 0, 0, 0))(theta, *batch)
    assert found.dtype == jnp.float32
    assert np.isfinite(found).all()


def test_loglik_names_wrong_shapes():
    X, Z, D, y = arrays()
    with pytest.raises(ValueError, match="3 betas, 4 gammas"):
        hj.loglik(THETA[1:], X, Z, D, y)
    with pytest.raises(ValueError, match="all of N rows"):
        hj.loglik(THETA, X, Z, D, y[D])


def test_no_global_setting_changes():
    program = (
        "import jax; before = dict(jax.config.values); import heckjax as hj; "
        "hj.fit('d ~ x1', 'y ~ x1', hj.simulate(50).frame(), method='ols'); "
        "after = jax.config.values; assert all(after[k] == v for k, v in before.items()); "
        "assert jax.numpy.ones(1).dtype == 'float32'"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("n", "lockstep"),
    [(400, False), (4000, False), (400, True)],
    ids=["products", "blocks", "columns"],
)
def test_fast_derivatives_equal_autodiff_of_the_likelihood(x64, n, lockstep):
    rng = np.random.default_rng(n)
    data = Data.of(*map(jnp.asarray, arrays(n)))._replace(weights=jnp.asarray(rng.uniform(0, 2, n)))

    @jax.jit
    def both(shift):
        problem = make_problem(Heckman(), data, Plan(lockstep, selection_width=4))
        point = problem.start + shift

        def value(point):
            return pointwise(Heckman(), problem.theta(point), data).sum()

        fast = problem.derivatives(point)
        return (
            (fast.value + problem.constant, fast.score, -fast.information),
            (value(point), jax.grad(value)(point), jax.hessian(value)(point)),
        )

    for a in (-6, -1, 0, 0.4, 3):
        for fast, slow in zip(*both(np.r_[rng.normal(0, 0.2, 8), a]), strict=True):
            assert_allclose(fast, slow, rtol=1e-9, atol=1e-11 * np.abs(slow).max())


def test_the_ceiling_bounds_the_profile_further_out(x64):
    grid = jnp.arange(0, 8, 0.25)

    @jax.jit
    def bounds_and_profile(data, sign):
        problem = make_problem(Heckman(), data, Plan())
        origin = fit_independent(problem, False).origin.point

        def bound(point, a):
            def newton(_, point):
                at = problem.derivatives(point)
                step = jnp.linalg.solve(at.information[:-1, :-1], at.score[:-1])
                return point.at[:-1].add(step / jnp.maximum(1, 4 * jnp.abs(step).max()))

            point = jax.lax.fori_loop(0, 40, newton, point.at[-1].set(a))
            return point, problem.ceiling(
                point, 0 * point, problem.derivatives(point), sign * jnp.eye(9)[8]
            )

        ceilings = jax.lax.scan(bound, origin, sign * grid[:12])[1] + problem.constant
        return ceilings, profile(problem, origin, 8, sign * grid, len(grid))[0]

    for seed in range(20):
        design = {
            "rho": 0.1 * seed - 0.95,
            "exclusion": seed % 2,
            "errors": ["normal", "t"][seed % 3 == 0],
        }
        data = Data.of(*map(jnp.asarray, arrays(seed=seed, **design)))
        for sign in (1.0, -1.0):
            ceilings, values = map(np.asarray, bounds_and_profile(data, sign))
            assert (ceilings >= np.maximum.accumulate(values[::-1])[::-1][:12] - 1e-6).all()


def test_newton_is_an_optax_optimiser_that_survives_bad_curvature(x64):
    def rosenbrock(p):
        return 100 * (p[1] - p[0] ** 2) ** 2 + (1 - p[0]) ** 2

    optimizer = optax.chain(hj.newton())

    @jax.jit
    def step(p, state):
        value, grad = jax.value_and_grad(rosenbrock)(p)
        updates, state = optimizer.update(
            grad, state, p, value=value, hessian=jax.hessian(rosenbrock)(p)
        )
        return optax.apply_updates(p, updates), state

    for start in ([-1.2, 1.0], [0.0, 3.0]):
        p = jnp.array(start)
        state = optimizer.init(p)
        for _ in range(60):
            p, state = step(p, state)
        assert_allclose(p, [1, 1], atol=1e-9)
