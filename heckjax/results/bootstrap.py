"""The bootstrap of a fit: by pairs, by clusters, or from the fitted model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from heckjax.checks import check_choice, check_count, check_seed
from heckjax.errors import DataError
from heckjax.estimation.estimators import critical_value
from heckjax.frames.survey import Grouping, Survey
from heckjax.models.likelihood import Data
from heckjax.results.covariance import totals
from heckjax.results.layout import Layout
from heckjax.results.rowwise import Floats, designs_on
from heckjax.results.text import Shown, Summary
from heckjax.runtime.batches import Batch, in_batches
from heckjax.simulation.drawing import cell_key
from heckjax.simulation.resampling import Scheme, refit_batch
from heckjax.solvers.status import Status, has_estimate, status_names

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
        draws, estimate = self.draws.to_numpy(), self.params.to_numpy()
        z = critical_value(level) * np.outer([-1, 1], np.ones(len(estimate)))
        if check_choice("interval", interval, ["percentile", "bca"]) == "bca":
            rank = (draws < estimate).sum(0) + (draws == estimate).sum(0) / 2 + 0.5
            bias = ndtri(rank / (len(draws) + 1))
            z = bias + (bias + z) / (1 - self.acceleration * (bias + z))
        pairs = zip(draws.T, ndtr(z).T, strict=True)
        low, high = np.array([np.quantile(d, q, method="weibull") for d, q in pairs]).T
        table = pd.DataFrame({"estimate": self.params, "std_error": self.se})
        table["bias"] = self.draws.mean() - self.params
        return table.assign(conf_low=low, conf_high=high).reset_index()

    def describe(self) -> str:
        counts = self.statuses.drop("converged", errors="ignore")
        others = ", ".join(f"{n:,} {status}" for status, n in counts.items())
        total = f"{self.statuses.sum():,} {self.kind} draws, {self.failed:,} failed"
        return f"{total} ({others})" if others else total

    def _summary(self, level: float) -> Summary:
        bca = self.tidy(level, "bca")
        titles = {
            "estimate": "estimate",
            "std_error": "std. err.",
            "conf_low": "[percentile",
            "conf_high": "interval]",
            "low": "[BCa",
            "high": "interval]",
        }
        columns = {name: (title, "#.5g") for name, title in titles.items()}
        table = self.tidy(level).assign(low=bca["conf_low"], high=bca["conf_high"])
        facts = [("Draws", self.describe()), ("Intervals", f"{100 * level:g}%")]
        return Summary("Bootstrap", facts, table, columns)


def _scheme(survey: Survey) -> Scheme:
    n, frequency = len(survey.weights), survey.frequency.astype(int)
    simple = Grouping(None, np.zeros(n, int), np.array([frequency.sum()]))
    grouping = next(iter(survey.groupings), simple)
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
    # Rao and Wu: picking one fewer removes a bias that is large in a stratum of few units.
    picks = counts - bool(survey.columns.strata)
    inflation = (counts / picks)[grouping.strata[units]]
    weights = survey.weights / (frequency if by_row else 1) * inflation
    ends = np.repeat(counts.cumsum() - counts, picks), np.repeat(counts.cumsum(), picks)
    arrays: Any = *ends, tickets, units, weights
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
    estimated = fit.status not in ("boundary", "not_converged")
    if fit.estimator is None or not estimated or len(survey.groupings) > 1:
        raise DataError(
            "The bootstrap needs an ML, two-step or OLS estimate, and one-way clusters at most."
        )
    valid = ["cluster"] if survey.columns.clusters else ["pairs"]
    valid += ["parametric"] * (survey.columns.is_simple and not survey.columns.freq_weights)
    kind = check_choice("For this fit's weights and clusters, kind", kind or valid[0], valid)
    data = _everywhere(fit) if kind == "parametric" else fit.sample.unpadded().data
    scheme = None if kind == "parametric" else _scheme(survey)
    theta = np.concatenate([fit.theta[name] for name in fit.family.equations])
    key = cell_key(check_seed(seed), {"bootstrap": kind})

    def refit(batch: Batch) -> Any:
        return batch.run(refit_batch, (fit.estimator,), data, scheme, theta, key, batch.numbers)

    named, status = in_batches(refit, draws, (len(data.d), data.columns.shape[1]))
    usable = has_estimate(status) & (status != Status.BOUNDARY)
    if usable.sum() < 2:
        reason = status_names(status[~usable][0])
        raise DataError(f"Nearly every bootstrap draw failed, as {reason}.")
    derived = [name for name in named if name not in fit.family.equations]
    shown = Layout(fit.family, fit.sample).shown + derived
    values = np.column_stack([named[name] for name in shown])[usable]
    table = pd.DataFrame(values, columns=fit.params.index)
    statuses = pd.Series(status_names(status)).value_counts()
    return Bootstrap(kind, fit.params, table, statuses, _acceleration(fit))


def _acceleration(fit: "Fit") -> Floats:
    """Efron's, from the units' influence in place of a jackknife."""
    survey, (scores, basis, report) = fit.sample.survey, fit.influence()
    each, copies = totals(survey, next(iter(survey.groupings), None), scores, basis @ report)
    return np.nan_to_num(copies @ each**3 / (6 * (copies @ each**2) ** 1.5))
