"""One chain of BlackJAX's NUTS, advanced a block at a time through warm-up and sampling."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.mcmc import nuts
from blackjax.mcmc.hmc import HMCState
from jax import Array, lax

from heckjax.bayes.posterior import Posterior
from heckjax.bayes.ridge import Ridge, from_standard, proposer, to_standard, trace_ridge
from heckjax.numerics.trees import choose, set_row

BLOCK = 250
MOST_DOUBLINGS = 10
# A brief warm-up tunes the step size alone. If the posterior then proves not to be white, the
# stages between it and SAMPLING adapt the metric too, at a higher acceptance rate.
_LENGTHS = np.array([100, 100, 250, 250, 150, BLOCK], np.int32)
BRIEF, SAMPLING = 0, len(_LENGTHS) - 1


class Chain(NamedTuple):
    key: Array
    position: Array
    """In the first ridge's standardised coordinates."""
    step_size: Array
    variances: Array
    stage: Array
    adapted: Array
    """Whether it needed the full warm-up."""


class Block(NamedTuple):
    """The iterations of one call. Only those of the SAMPLING stage are draws."""

    theta: Array
    log_density: Array
    energy: Array
    acceptance: Array
    steps: Array
    diverging: Array


def axes_of(posterior: Posterior) -> tuple[int, ...]:
    """The dependence parameters, or any one coordinate for a model that has none."""
    return posterior.dependence or (len(posterior.start) - 1,)


def trace_ridges(posterior: Posterior) -> tuple[Ridge, ...]:
    return tuple(trace_ridge(posterior, axis) for axis in axes_of(posterior))


def _usual_step_size(dimension: int) -> float:
    return 1.7 * dimension**-0.25


def start_chain(posterior: Posterior, ridges: tuple[Ridge, ...], key: Array, stage: Array) -> Chain:
    key, for_rest, for_axis = jax.random.split(key, 3)
    position = jax.random.normal(for_rest, posterior.start.shape, posterior.start.dtype)
    position = position.at[axes_of(posterior)[0]].set(proposer(ridges[0])(for_axis, position[0])[0])
    step_size = jnp.asarray(_usual_step_size(len(position)), position.dtype)
    return Chain(key, position, step_size, jnp.ones_like(position), stage, stage != BRIEF)


def advance(
    posterior: Posterior, ridges: tuple[Ridge, ...], chain: Chain, most: Array, careful: Array
) -> tuple[Chain, Block]:
    """Run the next stage, or up to `most` draws. `careful` is the full warm-up's target rate."""
    axes, kernel = axes_of(posterior), nuts.build_kernel()
    proposers = [proposer(ridge) for ridge in ridges]

    def log_density(position: Array, along: int = 0) -> Array:
        point, log_jacobian = from_standard(ridges[along], axes[along], position)
        return posterior.log_density(point) + log_jacobian

    def jump(key: Array, state: HMCState, along: int) -> HMCState:
        ridge, axis = ridges[along], axes[along]
        for_proposal, for_acceptance = jax.random.split(key)
        here, height = state.position, state.logdensity
        if along:
            here = to_standard(ridge, axis, from_standard(ridges[0], axes[0], here)[0])
            height = log_density(here, along)
        value, log_hastings = proposers[along](for_proposal, here[axis])
        there = here.at[axis].set(value)
        if along:
            moved = to_standard(ridges[0], axes[0], from_standard(ridge, axis, there)[0])
        proposal = nuts.init(moved if along else there, log_density)
        log_ratio = (
            (log_density(there, along) if along else proposal.logdensity) - height + log_hastings
        )
        accept = jnp.log(jax.random.uniform(for_acceptance, dtype=here.dtype)) < log_ratio
        return choose(accept, proposal, state)

    warming = chain.stage < SAMPLING
    length = jnp.where(warming, jnp.asarray(_LENGTHS)[chain.stage], jnp.minimum(most, BLOCK))
    brief = jnp.where(jnp.stack([ridge.irregular for ridge in ridges]).any(), 0.85, 0.7)
    # Started near its answer, the step size needs less exploring than the default's.
    begin, update, final = dual_averaging_adaptation(
        jnp.where(chain.stage == BRIEF, brief, careful), gamma=0.2
    )
    key, stream = jax.random.split(chain.key)

    def iterate(i: Array, carry: tuple[HMCState, Any, Block]) -> tuple[HMCState, Any, Block]:
        state, tuning, block = carry
        for_nuts, *for_jumps = jax.random.split(jax.random.fold_in(stream, i), 1 + len(axes))
        step_size = jnp.where(warming, jnp.exp(tuning[0]), chain.step_size)
        state, info = kernel(
            for_nuts, state, log_density, step_size, chain.variances, MOST_DOUBLINGS
        )
        for along, key in enumerate(for_jumps):
            state = lax.cond(
                ridges[along].irregular,
                lambda k, s, along=along: jump(k, s, along),
                lambda _, s: s,
                key,
                state,
            )
        row = Block(
            state.position,
            state.logdensity,
            info.energy,
            info.acceptance_rate,
            info.num_integration_steps,
            info.is_divergent,
        )
        return state, update(tuning, info.acceptance_rate), set_row(block, i, row)

    floats = jnp.zeros(BLOCK, chain.position.dtype)
    positions = jnp.zeros((BLOCK, len(chain.position)), floats.dtype)
    block = Block(
        positions, floats, floats, floats, jnp.zeros(BLOCK, jnp.int32), jnp.zeros(BLOCK, bool)
    )
    tuning = begin(chain.step_size)._replace(mu=jnp.log(chain.step_size))
    carry = (nuts.init(chain.position, log_density), tuning, block)
    state, tuning, block = lax.fori_loop(0, length, iterate, carry)

    late = (jnp.arange(BLOCK) >= 20) & (jnp.arange(BLOCK) < length)
    variances = jnp.var(block.theta, axis=0, where=late[:, None])
    step_size = jnp.where(warming, final(tuning), chain.step_size)
    # On a white normal, 7 steps of about 0.9 make a full circle, and NUTS misses the U-turn. Three
    # steps of over 1 turn it at less than half the cost.
    out_of_step = (chain.stage == BRIEF) & (step_size > 0.8) & (step_size < 1.03)
    step_size = jnp.where(out_of_step, jnp.where(step_size > 0.9, 1.03, 0.8), step_size)
    others = jnp.delete(variances, axes[0])
    white = (step_size > 0.5 * _usual_step_size(len(variances))) & ~(block.diverging & late).any()
    white &= ((others > 0.25) & (others < 4)).all()
    stage = jnp.where(
        (chain.stage == BRIEF) & white, SAMPLING, jnp.minimum(chain.stage + 1, SAMPLING)
    )
    learn = (chain.stage > BRIEF) & (chain.stage < SAMPLING - 1)
    # Jumps, not NUTS, cover the distance between modes, so it must not inflate the metric.
    variances = jnp.clip(
        0.95 * variances + 0.05, 1e-3, jnp.full_like(variances, 1e3).at[axes[0]].set(2)
    )
    chain = Chain(
        key, state.position, step_size, jnp.where(learn, variances, chain.variances),
        stage.astype(chain.stage.dtype), chain.adapted | (stage < SAMPLING),
    )  # fmt: skip
    theta = jax.vmap(lambda x: posterior.theta(from_standard(ridges[0], axes[0], x)[0]))(
        block.theta
    )
    return chain, block._replace(theta=theta)
