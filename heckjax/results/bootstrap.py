"""The bootstrap of a fit: by pairs, by clusters, or from the fitted model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from heckjax import runtime
from heckjax.checks import check_choice, check_count
from heckjax.errors import DataError
from heckjax.estimation.estimators import critical_value
from heckjax.estimation.status import Status, has_estimate, status_names
from heckjax.frames.survey import Grouping, Survey
from heckjax.models.likelihood import Data
from heckjax.results.covariance import totals
from heckjax.results.layout import Layout
from heckjax.results.rowwise import Floats, designs_on
from heckjax.results.text import Shown, Summary
from heckjax.simulation.batching import batch_size
from heckjax.simulation.drawing import cell_key
from heckjax.simulation.resampling import Scheme, refit_batch

if TYPE_CHECKING:
    from heckjax.results.fit import Fit

_MOST_TICKETS = 50_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Shown):
    kind: str
    params: pd.Series
    draws: pd.DataFrame
    """The estimates of the draws that did not fail."""
    statuses: pd.Series
    """How many draws ended in each status."""
    acceleration: Floats

    @property
    def failed(self) -> int:
        return int(self.statuses.sum()) - len(self.draws)

    @property
    def se(self) -> pd.Series:
        return self.draws.std().rename("se")

    def tidy(self, level: float = 0.95, interval: str = "percentile") -> pd.DataFrame:
        """Standard errors, with "percentile" or "bca" intervals."""
        z, draws, estimate = (
            critical_value(level) * np.array([[-1], [1]]),
            self.draws.to_numpy(),
            self.params.to_numpy(),
        )
        z = np.broadcast_to(z, (2, len(estimate)))
        if check_choice("interval", interval, ["percentile", "bca"]) == "bca":
            below = ((draws < estimate).sum(0) + (draws == estimate).sum(0) / 2 + 0.5) / (
                len(draws) + 1
            )
            z = ndtri(below) + (ndtri(below) + z) / (1 - self.acceleration * (ndtri(below) + z))
        low, high = np.array(
            [np.quantile(d, q, method="weibull") for d, q in zip(draws.T, ndtr(z).T, strict=True)]
        ).T
        columns = {
            "estimate": self.params,
            "std_error": self.se,
            "bias": self.draws.mean() - self.params,
        }
        return pd.DataFrame(columns).assign(conf_low=low, conf_high=high).reset_index()

    def describe(self) -> str:
        others = ", ".join(
            f"{n:,} {status}" for status, n in self.statuses.items() if status != "converged"
        )
        return f"{self.statuses.sum():,} {self.kind} draws, {self.failed:,} failed" + (
            f" ({others})" if others else ""
        )

    def _summary(self, level: float) -> Summary:
        bca = self.tidy(level, "bca")
        titles = {
            "estimate": "estimate",
            "std_error": "std. err.",
            "conf_low": "[percentile",
            "conf_high": "interval]",
        }
        columns = {
            name: (title, "#.5g")
            for name, title in (titles | {"low": "[BCa", "high": "interval]"}).items()
        }
        table = self.tidy(level).assign(low=bca["conf_low"], high=bca["conf_high"])
        return Summary(
            "Bootstrap",
            [("Draws", self.describe()), ("Intervals", f"{100 * level:g}%")],
            table,
            columns,
        )


def _scheme(survey: Survey) -> Scheme:
    n, frequency = len(survey.weights), survey.frequency.astype(int)
    grouping = (
        survey.groupings[0]
        if survey.groupings
        else Grouping(None, np.zeros(n, int), np.array([frequency.sum()]))
    )
    counts, by_row = grouping.counts.astype(int), grouping.units is None
    if counts.sum() > _MOST_TICKETS:
        raise DataError(
            f"The bootstrap takes up to {_MOST_TICKETS:,} sampling units, not {counts.sum():,}."
        )
    units = np.arange(n) if grouping.units is None else grouping.units
    members = np.repeat(np.arange(len(grouping.strata)), frequency if by_row else 1)
    # Units with no estimation row hold a ticket that names no one.
    spare = counts - np.bincount(grouping.strata[members], minlength=len(counts))
    homes = np.r_[grouping.strata[members], np.repeat(np.arange(len(counts)), spare)]
    tickets = np.r_[members, np.full(spare.sum(), len(homes))][np.argsort(homes, kind="stable")]
    # Rao and Wu: in a stratum of few units, picking one fewer removes a bias that is otherwise
    # large.
    picks = counts - bool(survey.columns.strata)
    weights = (
        survey.weights / (frequency if by_row else 1) * (counts / picks)[grouping.strata[units]]
    )
    arrays: Any = (
        np.repeat(counts.cumsum() - counts, picks),
        np.repeat(counts.cumsum(), picks),
        tickets,
        units,
        weights,
    )
    return Scheme(*arrays)


def _everywhere(fit: "Fit") -> Data:
    """The data with each equation's regressors on all rows, which a redrawn selection may need."""
    sample = fit.sample.unpadded()
    columns = np.array(sample.data.columns)
    for name, design in designs_on(sample, list(sample.regressors), None)[1].items():
        if np.isnan(design[sample.rows]).any() and "selection" in fit.family.equations:
            raise DataError(
                f"A parametric bootstrap may select any row, but some lack the {name} "
                "equation's regressors."
            )
        columns[:, sample.data.picks[name]] = np.nan_to_num(design[sample.rows])
    return sample.data._replace(columns=columns)  # type: ignore[arg-type]


def bootstrap(fit: "Fit", draws: int, kind: str | None, seed: int) -> Bootstrap:
    survey, draws = fit.sample.survey, check_count("draws", draws, 2, 10**7)
    if (
        fit.estimator is None
        or len(survey.groupings) > 1
        or fit.status in ("boundary", "not_converged")
    ):
        raise DataError(
            "The bootstrap needs an ML, two-step or OLS estimate, and one-way clusters at most."
        )
    valid = ["cluster"] if survey.columns.clusters else ["pairs"]
    valid += ["parametric"] * (survey.columns.is_simple and not survey.columns.freq_weights)
    kind = check_choice("For this fit's weights and clusters, kind", kind or valid[0], valid)
    data, scheme = (
        (_everywhere(fit), None)
        if kind == "parametric"
        else (fit.sample.unpadded().data, _scheme(survey))
    )
    theta = np.concatenate([fit.theta[name] for name in fit.family.equations])
    key, size = (
        cell_key(check_count("seed", seed, 0, 2**63), {"bootstrap": kind}),
        batch_size(*data.columns.shape),
    )

    def batch(first: int) -> Any:
        count, numbers = min(size, draws - first), np.arange(first, first + size, dtype=np.uint32)
        found = runtime.run(
            refit_batch,
            (fit.estimator, runtime.on_cpu()),
            data,
            scheme,
            theta,
            key,
            numbers,
            np.int32(count),
        )
        return jax.tree.map(lambda x: np.asarray(x)[:count], found)

    named, status = jax.tree.map(
        lambda *parts: np.concatenate(parts), *runtime.in_parallel(batch, range(0, draws, size))
    )
    names = [
        *Layout(fit.family, fit.sample).shown,
        *(name for name in named if name not in fit.family.equations),
    ]
    usable = has_estimate(status) & (status != Status.BOUNDARY)
    if usable.sum() < 2:
        raise DataError(
            f"Nearly every bootstrap draw failed, as {status_names(status[~usable][0])}."
        )
    table = pd.DataFrame(
        np.column_stack([named[name] for name in names])[usable], columns=fit.params.index
    )

    # Efron's acceleration, from the units' influence in place of a jackknife.
    influence = fit.influence()
    each, copies = totals(
        survey,
        next(iter(survey.groupings), None),
        influence.scores,
        influence.basis @ influence.report,
    )
    acceleration = np.nan_to_num(copies @ each**3 / (6 * (copies @ each**2) ** 1.5))
    return Bootstrap(
        kind, fit.params, table, pd.Series(status_names(status)).value_counts(), acceleration
    )
