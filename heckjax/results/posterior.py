"""The result of `hj.sample`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from heckjax.bayes import nuts
from heckjax.bayes.diagnostics import Diagnostics
from heckjax.bayes.priors import WIDTH, default_for, describe
from heckjax.errors import require
from heckjax.estimation.estimators import critical_value
from heckjax.frames.sample import Sample
from heckjax.models import Family
from heckjax.results import predictive
from heckjax.results.layout import Layout
from heckjax.results.rowwise import Floats
from heckjax.results.summary import sample_facts
from heckjax.results.text import Shown, Summary, aligned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_ESS_A_CHAIN = 100


class Prior(NamedTuple):
    text: str
    distribution: Any
    """None for the default prior of a block of coefficients."""


def describe_priors(
    layout: Layout, given: Mapping[Any, Any], mean: float, spread: float
) -> dict[str, Prior]:
    family, found = layout.family, {}
    constants = {p.name: p for p in family.parameters if p.name not in layout.sample.regressors}
    for name in layout.shown:
        own = {
            ":".join(key): Prior(describe(given[key]), given[key])
            for key in layout.labels[name]
            if key in given
        }
        if parameter := constants.get(name):
            prior = given[name] if name in given else default_for(parameter, spread)
            found[name] = Prior(
                f"{describe(prior)} on ({parameter.low:g}, {parameter.high:g})", prior
            )
        elif name in given:
            found[name] = Prior(describe(given[name]), given[name])
        elif len(own) < len(layout.labels[name]):
            is_outcome = any(outcome.name == name for outcome in family.outcomes)
            sd = WIDTH * spread if is_outcome else WIDTH if name == "selection" else 1
            centre = f", about a constant {mean:.4g}" if is_outcome else ""
            found[name] = Prior(f"Normal(0, {sd:.4g}) on orthonormal regressors{centre}", None)
        found |= own
    return found


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Shown):
    family: Family
    sample: Sample
    labels: pd.MultiIndex
    values: Floats
    """Axes (chain, draw, parameter), on the natural scale."""
    iterations: nuts.Block
    """The sampler's record of each draw, by chain."""
    chains: nuts.Chain
    diagnostics: Diagnostics
    priors: Mapping[str, Prior]
    notes: tuple[str, ...]

    @cached_property
    def draws(self) -> pd.DataFrame:
        """Rows (chain, draw), and columns (equation, term)."""
        rows = pd.MultiIndex.from_product(
            map(range, self.values.shape[:2]), names=["chain", "draw"]
        )
        return pd.DataFrame(self.values.reshape(len(rows), -1), rows, self.labels)

    @property
    def divergences(self) -> int:
        return int(self.iterations.diverging.sum())

    @property
    def theta(self) -> dict[str, Floats]:
        """As `Fit.theta`, with a row for each draw."""
        theta = np.asarray(self.iterations.theta)
        return Layout(self.family, self.sample).split(theta.reshape(-1, theta.shape[2]))

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The mean, standard deviation and central interval of each parameter, with diagnostics."""
        critical_value(level)
        pooled = self.draws.to_numpy()
        low, median, high = np.quantile(pooled, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
        columns = {
            "estimate": pooled.mean(0), "std_error": pooled.std(0, ddof=1), "conf_low": low,
            "conf_high": high, "median": median, **self.diagnostics._asdict(),
        }  # fmt: skip
        return pd.DataFrame(columns, self.labels).reset_index()

    def problems(self) -> Iterator[str]:
        """Each reason to doubt the draws, with what to do about it."""
        found, (chains, draws, _) = self.diagnostics, self.values.shape
        if self.divergences:
            yield (
                f"{self.divergences} of {chains * draws:,} transitions diverged even with very "
                "small steps, so the draws may be biased. Use tighter priors, above all on rho, "
                "or a simpler model."
            )
        names, ess = list(map(":".join, self.labels)), np.minimum(found.ess_bulk, found.ess_tail)
        if not found.r_hat.max() <= 1.01:
            yield (
                f"R-hat is {found.r_hat.max():.3f} for {names[found.r_hat.argmax()]}, above 1.01: "
                "the chains disagree. Raise draws, and look at plot_traces()."
            )
        if not ess.min() >= _MIN_ESS_A_CHAIN * chains:
            yield (
                f"The effective sample size is {ess.min():.0f} for {names[ess.argmin()]}, under "
                f"{_MIN_ESS_A_CHAIN} a chain. Raise draws."
            )

    @property
    def label(self) -> str:
        return "Bayes" if self.family.name == "Heckman" else f"{self.family.name}, Bayes"

    @property
    def statistics(self) -> dict[str, Any]:
        return {
            "Observations": len(predictive.observations(self)),
            "Selected": self.sample.n_selected,
        }

    def _summary(self, level: float) -> Summary:
        chains, draws, _ = self.values.shape
        warmup = "full" if self.chains.adapted.any() else "brief"
        facts = [
            *sample_facts(self.sample),
            ("Draws", f"{chains} chains of {draws:,}, after a {warmup} warm-up"),
            ("Divergences", str(self.divergences)),
        ]
        columns = {
            "estimate": ("mean", "#.4g"),
            "std_error": ("sd", "#.4g"),
            "conf_low": (f"{50 * (1 - level):g}%", "#.4g"),
            "conf_high": (f"{50 * (1 + level):g}%", "#.4g"),
            "mcse": ("MCSE", ".2g"),
            "ess_bulk": ("bulk ESS", ".0f"),
            "ess_tail": ("tail ESS", ".0f"),
            "r_hat": ("R-hat", ".3f"),
        }
        priors = aligned([[f"  {name}", prior.text] for name, prior in self.priors.items()], left=2)
        title = f"{self.family.name} model, posterior by NUTS"
        return Summary(
            title, facts, self.tidy(level), columns, after=["Priors", *priors], notes=self.notes
        )

    def predict(self, kind: str, data: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The posterior mean, sd and interval of a prediction, for each row. See `Fit.predict`."""
        return predictive.summarise(self, kind, data, level)

    def replicate(self, data: Any = None, draws: int = 200, seed: int = 0) -> tuple[Floats, Floats]:
        """Posterior predictive (d, y), with axes (draw, row). An unseen y is NaN."""
        return predictive.replicate(self, data, draws, seed)

    def predictive_check(self, draws: int = 500, seed: int = 0) -> pd.DataFrame:
        """Statistics of the data beside those of replicated data.

        A p-value near 0 or 1 is a misfit.
        """
        return predictive.check(self, draws, seed)

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        """ArviZ's container, with pointwise log-likelihoods for `arviz.loo`."""
        arviz, (chains, draws, _) = require("arviz", "arviz"), self.values.shape
        posterior, coords, dims = dict[str, Any](), dict[str, Any](), dict[str, Any]()
        for equation in self.labels.unique("equation"):
            inside = self.labels.get_level_values("equation") == equation
            terms = list(self.labels.get_level_values("term")[inside])
            values = self.values[..., inside]
            if equation == "error":
                posterior |= dict(zip(terms, np.moveaxis(values, 2, 0), strict=True))
            else:
                posterior[equation], coords[f"{equation}_term"] = values, terms
                dims[equation] = [f"{equation}_term"]
        record = self.iterations
        stats = {"diverging": record.diverging, "energy": record.energy, "lp": record.log_density}
        stats |= {"acceptance_rate": record.acceptance, "n_steps": record.steps}
        groups: dict[str, Any] = {"posterior": posterior, "sample_stats": stats}
        rows = predictive.observations(self)
        if log_likelihood:
            groups["log_likelihood"] = {
                "y": predictive.pointwise(self, rows).reshape(chains, draws, -1)
            }
        d, y = predictive.observed(self)
        groups["observed_data"] = {"d": d == 1, "y": y}
        dims |= {"d": ["row"], "y": ["row"]}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, coords=coords, dims=dims)
        return arviz.from_dict(groups, coords=coords, dims=dims)

    def plot_intervals(self, level: float = 0.95) -> "Figure":
        return _plots().intervals(self, level)

    def plot_pairs(self, parameters: list[tuple[str, str]] | None = None) -> "Figure":
        """Hex bins for each pair. By default, the first outcome terms and error parameters."""
        return _plots().pairs(self, parameters)

    def plot_traces(self, parameters: list[tuple[str, str]] | None = None) -> "Figure":
        return _plots().traces(self, parameters)

    def plot_prior_posterior(self, name: str = "rho") -> "Figure":
        """An error parameter's prior and posterior densities."""
        return _plots().prior_and_posterior(self, name)

    def plot_predictive(self, draws: int = 50, seed: int = 0) -> "Figure":
        """The seen outcome's distribution, over those of replicated data."""
        return _plots().replications(self, draws, seed)


def _plots() -> Any:
    from heckjax.results import posterior_plots  # Matplotlib is slow to import

    return posterior_plots
