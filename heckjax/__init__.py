"""Estimation when the sample selected itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heckjax.errors import (
    BoundaryWarning,
    CollinearityWarning,
    ConvergenceWarning,
    DataError,
    HeckjaxWarning,
    StudyWarning,
)

if TYPE_CHECKING:
    from heckjax import datasets, models
    from heckjax.estimation.estimators import Estimate
    from heckjax.estimation.newton import newton
    from heckjax.estimation.status import Status
    from heckjax.fitting import fit
    from heckjax.frames.files import read_table
    from heckjax.many import Fits, fit_many
    from heckjax.matching import match
    from heckjax.models.likelihood import loglik
    from heckjax.models.pointwise import logpdf
    from heckjax.propensities import propensity
    from heckjax.ranking import rank_copulas
    from heckjax.results.compare import Comparison, compare
    from heckjax.results.fit import Fit
    from heckjax.results.match import Match
    from heckjax.results.posterior import Posterior
    from heckjax.sampling import sample
    from heckjax.simulating import Simulated, simulate
    from heckjax.simulation.choice_based import choice_based
    from heckjax.simulation.designs import Draw
    from heckjax.study.run import run_study
    from heckjax.study.study import Study, load_study

__version__ = "0.1.0"

__all__ = [
    "BoundaryWarning",
    "CollinearityWarning",
    "Comparison",
    "ConvergenceWarning",
    "DataError",
    "Draw",
    "Estimate",
    "Fit",
    "Fits",
    "HeckjaxWarning",
    "Match",
    "Posterior",
    "Simulated",
    "Status",
    "Study",
    "StudyWarning",
    "choice_based",
    "compare",
    "datasets",
    "fit",
    "fit_many",
    "load_study",
    "loglik",
    "logpdf",
    "match",
    "models",
    "newton",
    "propensity",
    "rank_copulas",
    "read_table",
    "run_study",
    "sample",
    "simulate",
]

# JAX, pandas and formulaic take a second to import, so each name loads on first use.
_MODULES = {
    "Comparison": "results.compare",
    "compare": "results.compare",
    "read_table": "frames.files",
    "rank_copulas": "ranking",
    "Match": "results.match",
    "match": "matching",
    "propensity": "propensities",
    "choice_based": "simulation.choice_based",
    "Posterior": "results.posterior",
    "logpdf": "models.pointwise",
    "sample": "sampling",
    "Draw": "simulation.designs",
    "Estimate": "estimation.estimators",
    "Status": "estimation.status",
    "Study": "study.study",
    "load_study": "study.study",
    "run_study": "study.run",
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
