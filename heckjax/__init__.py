"""Estimation when the sample selected itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heckjax.errors import (
    BoundaryWarning,
    CollinearityWarning,
    ConvergenceWarning,
    DataError,
    HeckjaxWarning,
)

if TYPE_CHECKING:
    from heckjax import datasets, models
    from heckjax.estimation.newton import newton
    from heckjax.fitting import fit
    from heckjax.many import Fits, fit_many
    from heckjax.models.likelihood import loglik
    from heckjax.results.fit import Fit
    from heckjax.simulating import Simulated, simulate

__all__ = [
    "BoundaryWarning",
    "CollinearityWarning",
    "ConvergenceWarning",
    "DataError",
    "Fit",
    "Fits",
    "HeckjaxWarning",
    "Simulated",
    "datasets",
    "fit",
    "fit_many",
    "loglik",
    "models",
    "newton",
    "simulate",
]

# JAX, pandas and formulaic take a second to import, so each name loads on first use.
_MODULES = {
    "Fit": "results.fit",
    "Fits": "many",
    "fit": "fitting",
    "fit_many": "many",
    "loglik": "models.likelihood",
    "newton": "estimation.newton",
    "Simulated": "simulating",
    "simulate": "simulating",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'heckjax' has no attribute {name!r}")
    module = import_module(f"heckjax.{_MODULES.get(name, name)}")
    return getattr(module, name) if name in _MODULES else module


def __dir__() -> list[str]:
    return __all__
