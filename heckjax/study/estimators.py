"""The estimators that a config can name. Each entry's parameters are its settings."""

from collections.abc import Callable

from heckjax.errors import DataError
from heckjax.estimation.estimators import Estimator, estimator_for
from heckjax.models import FAMILIES, Heckman
from heckjax.simulation.designs import check_choice, check_count


def _ml(level: float, search: str = "global") -> Estimator:
    check_choice("search", search, ["global", "local"])
    return estimator_for("ml", Heckman(), search, level=level)


def _nuts(
    level: float,
    model: str = "heckman",
    priors: dict[str, str] | None = None,
    chains: int = 2,
    draws: int = 500,
) -> Estimator:
    # Only sampling needs these libraries, which a GPU host may lack.
    import blackjax
    import numpyro

    from heckjax.bayes.estimator import NUTS
    from heckjax.bayes.priors import resolve

    family, priors = FAMILIES[check_choice("model", model, list(FAMILIES))], priors or {}
    if not (isinstance(priors, dict) and all(isinstance(text, str) for text in priors.values())):
        raise DataError("A study's priors are text, by block: { rho = 'Normal(0, 0.5)' }.")
    resolve(family, {"outcome": ["0"], "selection": ["0"]}, priors)
    chains, draws = check_count("chains", chains, 1, 64), check_count("draws", draws, 100, 100_000)
    versions = (blackjax.__version__, numpyro.__version__)
    return NUTS(family, tuple(sorted(priors.items())), chains, draws, level, versions)


def _plain(method: str) -> Callable[[float], Estimator]:
    return lambda level: estimator_for(method, Heckman(), level=level)


METHODS: dict[str, Callable[..., Estimator]] = {
    "ml": _ml,
    "nuts": _nuts,
    "twostep": _plain("twostep"),
    "ols": _plain("ols"),
    "probit": _plain("probit"),
}
