"""`sample`: from formulas and a data frame to the posterior."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from threading import Event, Lock
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from heckjax import runtime
from heckjax.bayes import nuts, programs
from heckjax.bayes.diagnostics import diagnose, sort_draws
from heckjax.bayes.priors import resolve
from heckjax.checks import check_count, check_seed
from heckjax.errors import ConvergenceWarning, DataError
from heckjax.frames.packing import rounded_up
from heckjax.frames.sample import Sample, formulas_for, prepare
from heckjax.frames.survey import SurveyColumns
from heckjax.models import Family, family_for
from heckjax.numerics.trees import head, joined
from heckjax.results.layout import Layout
from heckjax.results.posterior import Posterior, describe_priors
from heckjax.results.predictive import MOST_VALUES
from heckjax.results.problems import without_collinear
from heckjax.simulation.drawing import cell_key

# If draws diverge, sampling starts again with the full warm-up and ever smaller steps.
_ATTEMPTS = ((nuts.BRIEF, 0.95), (nuts.BRIEF + 1, 0.95), (nuts.BRIEF + 1, 0.995))


def sample(
    selection: str,
    outcome: str | Sequence[str],
    data: Any,
    *,
    model: str | Family = "heckman",
    priors: Mapping[Any, Any] | None = None,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    freq_weights: str | None = None,
    varying: Mapping[str, str] | None = None,
    progress: bool = True,
) -> Posterior:
    """Draw from a selection model's joint posterior by NUTS, with nothing to tune.

    Args:
        selection: A formula, as in `fit`.
        outcome: A formula, as in `fit`.
        data: A pandas, polars or Arrow table.
        model: A family, or its name. "linear" is the naive model of the selected rows alone.
        priors: NumPyro distributions, keyed "selection", "outcome", "sigma", "rho" or
            (equation, term). They are on the natural scale, and truncated to its support.
        chains: How many chains. They run in parallel.
        draws: How many draws each chain keeps.
        seed: The same seed gives the same draws, on any number of cores.
        freq_weights: The column that says how many times each row occurs.
        varying: Formulas for error parameters, as in `fit`.
        progress: Whether to show a progress bar when sampling takes over a second.
    """
    family = family_for(model, varying)
    chains, draws = check_count("chains", chains, 1, 1024), check_count("draws", draws, 8, 10**7)
    check_seed(seed)
    survey = SurveyColumns(freq_weights=freq_weights)
    prepared = prepare(family, formulas_for(family, selection, outcome, varying), data, survey)
    if (count := chains * draws * len(Layout(family, prepared).real)) > MOST_VALUES:
        raise DataError(f"That is {count:,} values to keep, and the limit is {MOST_VALUES:,}.")

    def look(sample: Sample) -> tuple[Any, ...]:
        terms = {name: regressors.terms for name, regressors in sample.regressors.items()}
        static, numbers, given = resolve(family, terms, priors)
        plan = runtime.plan_for(len(sample.data.d), runtime.in_lockstep())
        compiled = programs.Model(family, static, plan)
        arguments = jax.device_put((numbers, sample.data))
        found = runtime.run(programs.survey, (compiled,), *arguments)
        return found.status, found.collinear, compiled, arguments, found, given

    with runtime.precision():
        # Spare columns would add dimensions for NUTS to explore.
        prepared, notes, (_, _, compiled, arguments, found, given) = without_collinear(
            family, prepared, look, partial(Sample.unpadded, height=rounded_up(len(prepared.rows)))
        )
        arguments = (*arguments, found.ridges)
        with tqdm(
            total=chains * draws, unit=" draws", delay=1, leave=False, disable=not progress
        ) as bar:
            for attempt, (stage, target) in enumerate(_ATTEMPTS):
                keys = [cell_key(seed, {"chain": c, "attempt": attempt}) for c in range(chains)]
                bar.update(-bar.n)
                last, blocks, values = _run_chains(
                    compiled, arguments, keys, draws, stage, target, bar
                )
                if not blocks.diverging.any():
                    break
        layout = Layout(family, prepared)
        values = values[..., list(layout.reported.values())]
        diagnostics = jax.device_get(runtime.run(diagnose, (), values, sort_draws(values)))
        described = describe_priors(layout, given, *map(float, found.moments))
    result = Posterior(
        family=family,
        sample=prepared,
        labels=layout.index,
        values=values,
        iterations=blocks,
        chains=last,
        diagnostics=diagnostics,
        priors=described,
        notes=tuple(notes),
    )
    for problem in result.problems():
        warnings.warn(problem, ConvergenceWarning, stacklevel=2)
    return replace(result, notes=(*result.problems(), *notes))


def _run_chains(
    model: programs.Model,
    arguments: tuple[Any, ...],
    keys: list[Any],
    draws: int,
    stage: int,
    target: float,
    bar: Any,
) -> tuple[nuts.Chain, nuts.Block, Any]:
    counting, stopped = Lock(), Event()

    def run(key: Any) -> Any:
        here = jax.device_put(arguments, runtime.device())
        blank = np.zeros(here[-1][0].points.shape[1])
        unstarted: Any = (key, blank, np.float64(0), blank, np.int32(stage), np.False_)
        chain, kept = nuts.Chain(*unstarted), []
        fresh, left = True, draws
        while left and not stopped.is_set():
            sampling = chain.stage == nuts.SAMPLING
            settings = (np.bool_(fresh), np.int32(left), np.float64(target))
            chain, *found = jax.device_get(
                runtime.run(programs.advance, (model,), *here, chain, *settings)
            )
            fresh, count = False, min(left, nuts.BLOCK) * int(sampling)
            kept.append(head(found, count))
            left -= count
            with counting:
                bar.update(count)
        return chain, *joined(kept)

    return jax.tree.map(
        lambda *each: np.stack(each), *runtime.in_parallel(run, keys, on_exit=stopped.set)
    )
