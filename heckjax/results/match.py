"""The result of `hj.match`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from heckjax.causal.matching import Matched, Options
from heckjax.causal.neighbours import within
from heckjax.causal.settings import check_share
from heckjax.errors import DataError
from heckjax.frames.sample import describe_dropped
from heckjax.frames.treatment import Units
from heckjax.results.balance import balance_table
from heckjax.results.inference import wald_columns, wald_table
from heckjax.results.layout import labelled
from heckjax.results.rowwise import Floats
from heckjax.results.text import Shown, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PAIRS = 50_000_000
_GROUPS = ("controls", "treated")
_ESTIMANDS = {"att": "on the treated", "atc": "on the controls", "ate": "on all"}


@dataclass(frozen=True, eq=False, repr=False)
class Match(Shown):
    units: Units
    options: Options
    matched: Matched
    _score: Floats
    se: float
    failed_draws: int
    choice_based: bool
    scale: str | None
    """None for a score of the user's own."""
    trim: float | None
    score_known: bool
    draws: int
    notes: tuple[str, ...]
    _again: Callable[[Options], tuple[Matched, Floats, float, int]]

    @property
    def estimate(self) -> float:
        return float(self.matched.estimate)

    @cached_property
    def _labels(self) -> pd.Index:
        return self.units.sample.frame.index[self.units.sample.rows]

    @property
    def score(self) -> pd.Series:
        return pd.Series(self._score, self._labels, name="score")

    @cached_property
    def weights(self) -> pd.Series:
        """Each row's weight: the estimate is the difference of the groups' weighted means.

        A matched seeker counts 1. With `bias_adjust`, the means are of adjusted outcomes.
        """
        weights = np.zeros(len(self._score))
        for each in self.matched.directions:
            weights[self.matched.groups[each.side].rows] += each.weights
            weights[self.matched.groups[1 - each.side].rows] += each.pool_weights
        count = sum(each.weights.sum() / each.weights.max() for each in self.matched.directions)
        return pd.Series(weights * count, self._labels, name="weight")

    @property
    def effective_sample_size(self) -> dict[str, float]:
        """Kish's, for each group."""
        groups = (self.weights.to_numpy()[group.rows] for group in self.matched.groups)
        return {
            name: float(w.sum() ** 2 / (w**2).sum())
            for name, w in zip(_GROUPS, groups, strict=True)
        }

    @cached_property
    def reuse(self) -> pd.Series:
        """How many seekers have each row among their matches."""
        counts = np.zeros(len(self._score))
        for each in self.matched.directions:
            seekers, pool = self.matched.groups[each.side], self.matched.groups[1 - each.side]
            reach = each.bandwidth * self.matched.spread
            for windows in each.windows or [within(pool, seekers.score, reach)]:
                counts[pool.rows] += windows.spread((each.weights > 0) * 1.0, len(pool.rows))
        return pd.Series(counts.astype(int), self._labels, name="reuse")

    @cached_property
    def dropped(self) -> pd.Series:
        """The seekers that are not in the estimate, with the reason."""
        reasons = np.full(len(self._score), None)
        for each in self.matched.directions:
            rows = self.matched.groups[each.side].rows
            reasons[rows[each.weights == 0]] = "no match"
            reasons[rows[~each.eligible]] = "trimmed"
        return pd.Series(reasons, self._labels, name="dropped").dropna()

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row for each seeker (`unit`) and `match`, by index label. A unit's weights sum to 1."""
        if self.options.smooths:
            raise DataError(
                "A kernel method weights the whole pool, and has no pairs. See weights."
            )
        parts = []
        for each in self.matched.directions:
            seekers, pool = self.matched.groups[each.side], self.matched.groups[1 - each.side]
            rounds = sum(windows.sizes > 0 for windows in each.windows)
            for windows in each.windows:
                sizes = windows.sizes * each.eligible
                if sizes.sum() > MOST_PAIRS:
                    raise DataError(
                        f"There are {sizes.sum():,} pairs, over the limit of "
                        f"{MOST_PAIRS:,}. See weights."
                    )
                own = np.repeat(np.arange(len(sizes)), sizes)
                other = np.arange(len(own)) + (windows.low - np.cumsum(sizes) + sizes)[own]
                distance = np.abs(seekers.score[own] - pool.score[other])
                parts.append(
                    (seekers.rows[own], pool.rows[other], 1 / (rounds * sizes)[own], distance)
                )
        unit, match, weight, distance = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((match, distance, unit))
        columns = {"unit": self._labels[unit[order]], "match": self._labels[match[order]]}
        return pd.DataFrame(columns | {"weight": weight[order], "distance": distance[order]})

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        index = labelled([("effect", self.options.estimand)])
        return wald_table(
            pd.Series([self.estimate], index), np.array([self.se]), level
        ).reset_index()

    def balance(self) -> pd.DataFrame:
        """The groups' means and differences, for the score and each term, before and after."""
        sample, terms = self.units.sample, self.units.sample.regressors["selection"].terms
        columns = {"score": self._score} | dict(
            zip(terms, sample.design("selection").T, strict=True)
        )
        columns.pop("Intercept", None)
        return balance_table(columns, sample.d, self.weights.to_numpy(), self.options.estimand)

    def sensitivity(self, shares: ArrayLike | None = None, level: float = 0.95) -> pd.DataFrame:
        """The population ATE, were the population's treated share each of `shares`."""
        if not self.options.replace:
            raise DataError("The ATE needs matching with replacement.")
        grid = np.linspace(0.05, 0.95, 10) if shares is None else np.ravel(shares)
        found = [
            self._again(replace(self.options, estimand="ate", population_share=check_share(p)))
            for p in grid
        ]
        estimates = pd.Series(
            [float(each[0].estimate) for each in found], pd.Index(grid, name="population_share")
        )
        return wald_table(estimates, np.array([each[2] for each in found]), level)

    def _facts(self) -> Iterator[tuple[str, str]]:
        options, sample, matched = self.options, self.units.sample, self.matched
        yield "Treatment", sample.responses["selection"]
        yield "Outcome", self.units.outcome
        treated, controls = sample.d.sum(), (~sample.d).sum()
        yield "Observations", f"{len(sample.d):,} ({treated:,} treated, {controls:,} controls)"
        if sample.dropped:
            yield "Rows dropped", describe_dropped(sample.dropped)
        share = f"population share {options.population_share or 'unknown'}"
        yield "Sampling", f"choice-based, {share}" if self.choice_based else "random"
        scope = "sample" if options.sample_variance else "population"
        effect = f"the {scope}'s average effect {_ESTIMANDS[options.estimand]}"
        yield "Estimand", f"{options.estimand.upper()}, {effect}"
        yield "Score", f"{self.scale.replace('_', '-')} of a logit" if self.scale else "given"
        yield from self._method_facts()
        for each in matched.directions:
            trimmed, unmatched = (~each.eligible).sum(), (each.eligible & (each.weights == 0)).sum()
            lost = f"{trimmed:,} trimmed, {unmatched:,} without a match"
            yield (
                f"{_GROUPS[each.side].capitalize()} dropped",
                lost if trimmed + unmatched else "none",
            )
        sizes = (f"{n:,.1f} {name}" for name, n in self.effective_sample_size.items())
        yield "Effective size", ", ".join(sizes)
        spread = "heteroskedastic" if options.variance_neighbors else "homoskedastic"
        errors = f"Abadie-Imbens {2006 if self.score_known else 2016}, {spread}"
        if options.smooths:
            errors = f"stratified bootstrap, {self.draws:,} draws ({self.failed_draws} failed)"
        score = "taken as known" if self.score_known else "estimated"
        yield "Standard error", f"{errors}, score {score}"

    def _method_facts(self) -> Iterator[tuple[str, str]]:
        options, matched = self.options, self.matched
        widths = " and ".join(f"{each.bandwidth:.3g}" for each in matched.directions)
        methods = {"nearest": f"{options.neighbors} nearest", "radius": "all within the caliper"}
        smooth = f"{options.method}, Epanechnikov, bandwidth {widths} sd"
        yield "Method", methods.get(options.method, smooth)
        yield "Replacement", "with" if options.replace else "without (greedy)"
        yield "Ties", "averaged"
        if caliper := options.caliper:
            yield "Caliper", f"{caliper:g} sd of the score ({caliper * matched.spread:.4g})"
        else:
            yield "Caliper", "none"
        if self.trim:
            yield "Trimming", f"probability in [{self.trim:g}, {1 - self.trim:g}]"
        elif options.common_support:
            yield "Trimming", "common support"
        if self.units.adjust is not None:
            yield "Bias adjustment", ", ".join(self.units.adjust_terms)

    @property
    def label(self) -> str:
        return self.options.method.replace("_", " ").capitalize()

    @property
    def statistics(self) -> dict[str, Any]:
        return {"Observations": self.units.sample.nobs, "Dropped": len(self.dropped)}

    def _summary(self, level: float) -> Summary:
        notes = list(self.notes)
        if len(self.dropped):
            notes.append(
                "Some units were dropped, so the effect is for those that remain. See dropped."
            )
        return Summary(
            "Propensity score matching",
            list(self._facts()),
            self.tidy(level),
            wald_columns(level),
            notes=notes,
        )

    def plot_overlap(self) -> "Figure":
        """Each group's scores, before and after matching."""
        return _plots().overlap(self)

    def plot_balance(self) -> "Figure":
        """A Love plot of standardised differences."""
        return _plots().love(self)

    def plot_sensitivity(self, shares: ArrayLike | None = None, level: float = 0.95) -> "Figure":
        return _plots().sensitivity(self.sensitivity(shares, level))


def _plots() -> Any:
    from heckjax.results import match_plots  # Matplotlib is slow to import

    return match_plots
