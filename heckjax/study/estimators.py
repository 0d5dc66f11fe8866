"""The estimators that a config can name. Each entry's parameters are its settings."""

from collections.abc import Callable

from heckjax.estimation.estimators import Estimator, estimator_for
from heckjax.models import Heckman
from heckjax.simulation.designs import check_choice


def _ml(level: float, search: str = "global") -> Estimator:
    check_choice("search", search, ["global", "local"])
    return estimator_for("ml", Heckman(), search, level=level)


def _plain(method: str) -> Callable[[float], Estimator]:
    return lambda level: estimator_for(method, Heckman(), level=level)


METHODS: dict[str, Callable[..., Estimator]] = {
    "ml": _ml,
    "twostep": _plain("twostep"),
    "ols": _plain("ols"),
    "probit": _plain("probit"),
}
