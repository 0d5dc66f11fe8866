"""NUTS as an estimator: posterior means, standard deviations and central intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from heckjax.bayes import nuts
from heckjax.bayes.diagnostics import diagnose, sort_draws
from heckjax.bayes.posterior import Posterior, make_posterior
from heckjax.bayes.priors import resolve
from heckjax.estimation.estimators import Estimate, Named
from heckjax.estimation.reporting import by_name, natural
from heckjax.models import Family
from heckjax.models.likelihood import Data
from heckjax.runtime import Plan
from heckjax.solvers.status import Status, first_of

RANKED_DRAWS = 99


class Chains(NamedTuple):
    """Each field has a leading axis for the chains."""

    draws: Array
    divergences: Array
    adapted: Array
    """Whether it needed the full warm-up."""


def run_chains(key: Array, posterior: Posterior, chains: int, draws: int, lockstep: bool) -> Chains:
    """Warm up and sample, in one traceable call. Data that cannot be used give NaN."""
    ridges, usable = nuts.trace_ridges(posterior), posterior.likelihood.status == 0

    def run(key: Array) -> Chains:
        def step(carry: Any) -> Any:
            chain, kept, theta, divergences = carry
            sampling = chain.stage == nuts.SAMPLING
            chain, block = nuts.advance(posterior, ridges, chain, draws - kept, jnp.array(0.95))
            theta = lax.dynamic_update_slice_in_dim(theta, block.theta, kept, 0)
            divergences += jnp.where(sampling, block.diverging.sum(dtype=jnp.int32), 0)
            return chain, kept + jnp.where(sampling, nuts.BLOCK, 0), theta, divergences

        chain = nuts.start_chain(posterior, ridges, key, jnp.int32(nuts.BRIEF))
        theta = jnp.zeros((draws + nuts.BLOCK, len(chain.position)), chain.position.dtype)
        carry = (chain, jnp.int32(0), theta, jnp.int32(0))
        chain, _, theta, divergences = lax.while_loop(
            lambda c: usable & (c[1] < draws), step, carry
        )
        return Chains(jnp.where(usable, theta[:draws], jnp.nan), divergences, chain.adapted)

    keys = jax.random.split(key, chains)
    return jax.vmap(run)(keys) if lockstep else lax.map(run, keys)


def summarise(
    chains: Chains, data_status: Array, level: float, name: Callable[[Array], Named]
) -> Estimate:
    """`name` labels a table that has a row for each parameter."""
    found = diagnose(chains.draws, sort_draws(chains.draws))
    diagnostics = {
        "r_hat": found.r_hat.max(), "ess_bulk": found.ess_bulk.min(),
        "ess_tail": found.ess_tail.min(), "divergences": chains.divergences.sum(),
        "full_warmup": chains.adapted.any(),
    }  # fmt: skip
    doubtful = (chains.divergences.sum() > 0) | ~(found.r_hat.max() < 1.05)
    status = first_of((data_status != 0, data_status), (doubtful, Status.POOR_MIXING))
    pooled = chains.draws.reshape(-1, chains.draws.shape[2])
    ends = jnp.quantile(pooled, jnp.array([1 - level, 1 + level]) / 2, axis=0)
    mean, sd, lower, upper, draws = map(
        name, (pooled.mean(0), pooled.std(0, ddof=1), *ends, pooled.T)
    )
    return Estimate(mean, sd, status, lower, upper, diagnostics, draws)


@dataclass(frozen=True)
class NUTS:
    family: Family
    priors: tuple[tuple[str, str], ...]
    """Each as text, by block: ("rho", "Normal(0, 0.5)")."""
    chains: int
    draws: int
    level: float
    cost: ClassVar[int] = 512
    """About how many ML fits one of these takes, which sizes a study's chunks."""

    def __call__(self, key: Array, data: Data, plan: Plan) -> Estimate:
        data = data.for_all(self.family)
        terms = {name: [str(j) for j in range(data.width(name))] for name in data.picks}
        with jax.ensure_compile_time_eval():
            priors, numbers, _ = resolve(self.family, terms, dict(self.priors))
        posterior = make_posterior(self.family, priors, numbers, data, plan)
        problem = posterior.likelihood
        chains = run_chains(key, posterior, self.chains, self.draws, plan.lockstep)
        reported = jax.vmap(jax.vmap(partial(natural, self.family, problem.blocks)))(chains.draws)
        name = partial(by_name, self.family, problem.blocks)
        found = summarise(chains._replace(draws=reported), problem.status, self.level, name)
        apart = max(self.chains * self.draws // RANKED_DRAWS, 1)
        thinned = jax.tree.map(lambda draws: draws[..., ::apart][..., :RANKED_DRAWS], found.draws)
        return found._replace(draws=thinned)
