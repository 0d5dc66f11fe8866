"""The compiled steps of `hj.sample`. Each rebuilds the posterior, which costs a few gradients."""

from typing import NamedTuple

import jax
from jax import Array

from heckjax.bayes import nuts
from heckjax.bayes.posterior import Posterior, make_posterior
from heckjax.bayes.priors import Priors, outcome_moments
from heckjax.bayes.ridge import Ridge
from heckjax.estimation.reporting import natural
from heckjax.models import Family
from heckjax.models.likelihood import Data
from heckjax.runtime import Plan, as_key


class Model(NamedTuple):
    family: Family
    priors: Priors
    plan: Plan

    def posterior(self, numbers: list[Array], data: Data) -> Posterior:
        return make_posterior(self.family, self.priors, numbers, data, self.plan)


class Survey(NamedTuple):
    status: Array
    collinear: Array
    ridges: tuple[Ridge, ...]
    moments: tuple[Array, Array]


def survey(model: Model, numbers: list[Array], data: Data) -> Survey:
    posterior = model.posterior(numbers, data)
    problem, moments = posterior.likelihood, outcome_moments(model.family, data)
    return Survey(problem.status, problem.collinear, nuts.trace_ridges(posterior), moments)


def advance(
    model: Model,
    numbers: list[Array],
    data: Data,
    ridges: tuple[Ridge, ...],
    chain: nuts.Chain,
    fresh: Array,
    most: Array,
    careful: Array,
) -> tuple[nuts.Chain, nuts.Block, Array]:
    """`nuts.advance` on raw key data, with the draws as reported.

    A `fresh` chain is started first.
    """
    posterior = model.posterior(numbers, data)
    chain = chain._replace(key=as_key(chain.key))
    chain = jax.lax.cond(
        fresh, lambda: nuts.start_chain(posterior, ridges, chain.key, chain.stage), lambda: chain
    )
    chain, block = nuts.advance(posterior, ridges, chain, most, careful)
    values = jax.vmap(lambda theta: natural(model.family, posterior.likelihood.blocks, theta))(
        block.theta
    )
    return chain._replace(key=jax.random.key_data(chain.key)), block, values
