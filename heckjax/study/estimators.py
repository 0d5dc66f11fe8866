"""The estimators that a config can name. Each entry's parameters are its settings."""

from collections.abc import Callable
from typing import Any

from heckjax.causal.estimators import InverseWeighting, Matching, Semiparametric
from heckjax.causal.settings import control_options, matching_options
from heckjax.checks import bind, check_count
from heckjax.errors import DataError
from heckjax.estimation.estimators import Estimator, estimator_for
from heckjax.models import Heckman, family_for


def _ml(level: float, model: str = "heckman", search: str = "global") -> Estimator:
    return estimator_for("ml", family_for(model), search, level=level)


def _twostep(level: float, model: str = "heckman") -> Estimator:
    return estimator_for("twostep", family_for(model), level=level)


def _nuts(
    level: float,
    model: str = "heckman",
    priors: dict[str, str] | None = None,
    chains: int = 2,
    draws: int = 500,
) -> Estimator:
    # These import BlackJAX, which a GPU host may lack.
    from heckjax.bayes.estimator import NUTS
    from heckjax.bayes.priors import resolve

    family, priors = family_for(model), priors or {}
    if not (isinstance(priors, dict) and all(isinstance(text, str) for text in priors.values())):
        raise DataError("A study's priors are text, by block: { rho = 'Normal(0, 0.5)' }.")
    resolve(
        family, {name: ["0"] for name in ("selection", *(o.name for o in family.outcomes))}, priors
    )
    chains, draws = check_count("chains", chains, 1, 64), check_count("draws", draws, 100, 100_000)
    return NUTS(family, tuple(sorted(priors.items())), chains, draws, level)


def _matching(
    level: float, bias_adjust: bool = False, matcher: str = "nearest", **settings: Any
) -> Estimator:
    options, draws = matching_options(
        method=matcher, **bind(matching_options, settings, 0, "Matching")
    )
    if options.smooths and settings.get("score_known"):
        raise DataError("In a study, a kernel method's bootstrap always refits the score.")
    return Matching(options, bool(bias_adjust), bool(settings.get("score_known")), draws)


def _semiparametric(level: float, **settings: Any) -> Estimator:
    return Semiparametric(
        *control_options(**bind(control_options, settings, 0, "The semiparametric estimator"))
    )


def _plain(method: str) -> Callable[[float], Estimator]:
    return lambda level: estimator_for(method, Heckman(), level=level)


METHODS: dict[str, Callable[..., Estimator]] = {
    "ml": _ml,
    "nuts": _nuts,
    "match": _matching,
    "ipw": lambda level: InverseWeighting(),
    "semiparametric": _semiparametric,
    "twostep": _twostep,
    "ols": _plain("ols"),
    "probit": _plain("probit"),
}
