"""NUTS as an estimator for studies: posterior means, standard deviations and central intervals."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from heckjax.bayes import nuts
from heckjax.bayes.diagnostics import diagnose, sort_draws
from heckjax.bayes.posterior import make_posterior
from heckjax.bayes.priors import resolve
from heckjax.estimation.estimators import Estimate
from heckjax.estimation.reporting import by_name, natural
from heckjax.models import Family
from heckjax.models.likelihood import Data
from heckjax.runtime import Plan
from heckjax.solvers.status import Status, first_of

RANKED_DRAWS = 99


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
        ridges, problem = nuts.trace_ridges(posterior), posterior.likelihood
        usable = problem.status == Status.CONVERGED

        def run(key: Array) -> tuple[Array, Array, Array]:
            def step(carry: Any) -> Any:
                chain, kept, theta, divergences = carry
                sampling = chain.stage == nuts.SAMPLING
                chain, block = nuts.advance(
                    posterior, ridges, chain, self.draws - kept, jnp.array(0.95)
                )
                theta = lax.dynamic_update_slice_in_dim(theta, block.theta, kept, 0)
                divergences += jnp.where(sampling, block.diverging.sum(dtype=jnp.int32), 0)
                return chain, kept + jnp.where(sampling, nuts.BLOCK, 0), theta, divergences

            chain = nuts.start_chain(posterior, ridges, key, jnp.int32(nuts.BRIEF))
            theta = jnp.zeros((self.draws + nuts.BLOCK, len(chain.position)), chain.position.dtype)
            carry = (chain, jnp.int32(0), theta, jnp.int32(0))
            chain, _, theta, divergences = lax.while_loop(
                lambda c: usable & (c[1] < self.draws), step, carry
            )
            values = jax.vmap(lambda theta: natural(self.family, problem.blocks, theta))(
                theta[: self.draws]
            )
            return jnp.where(usable, values, jnp.nan), divergences, chain.adapted

        draws, divergences, adapted = lax.map(run, jax.random.split(key, self.chains))
        found, pooled = diagnose(draws, sort_draws(draws)), draws.reshape(-1, draws.shape[2])
        diagnostics = {
            "r_hat": found.r_hat.max(), "ess_bulk": found.ess_bulk.min(),
            "ess_tail": found.ess_tail.min(), "divergences": divergences.sum(),
            "full_warmup": adapted.any(),
        }  # fmt: skip
        doubtful = (divergences.sum() > 0) | ~(found.r_hat.max() < 1.05)
        ends = jnp.quantile(pooled, jnp.array([1 - self.level, 1 + self.level]) / 2, axis=0)
        thinned = pooled[:: max(len(pooled) // RANKED_DRAWS, 1)][:RANKED_DRAWS].T
        mean, sd, lower, upper, kept = (
            by_name(self.family, problem.blocks, table)
            for table in (pooled.mean(0), pooled.std(0, ddof=1), ends[0], ends[1], thinned)
        )
        status = first_of((~usable, problem.status), (doubtful, Status.POOR_MIXING))
        return Estimate(mean, sd, status, lower, upper, diagnostics, kept)
