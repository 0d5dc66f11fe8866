"""Estimation when the sample selected itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from heckjax import datasets as datasets
    from heckjax import models as models
    from heckjax.custom import maximize as maximize
    from heckjax.custom import nuts as nuts
    from heckjax.errors import BoundaryWarning as BoundaryWarning
    from heckjax.errors import CollinearityWarning as CollinearityWarning
    from heckjax.errors import ConvergenceWarning as ConvergenceWarning
    from heckjax.errors import DataError as DataError
    from heckjax.errors import HeckjaxWarning as HeckjaxWarning
    from heckjax.errors import StudyWarning as StudyWarning
    from heckjax.estimation.estimators import Estimate as Estimate
    from heckjax.examples import write_examples as write_examples
    from heckjax.fitting import fit as fit
    from heckjax.frames.files import read_table as read_table
    from heckjax.many import Fits as Fits
    from heckjax.many import fit_many as fit_many
    from heckjax.matching import match as match
    from heckjax.models.likelihood import loglik as loglik
    from heckjax.models.pointwise import logpdf as logpdf
    from heckjax.propensities import propensity as propensity
    from heckjax.ranking import rank_copulas as rank_copulas
    from heckjax.results.compare import Comparison as Comparison
    from heckjax.results.compare import compare as compare
    from heckjax.results.fit import Fit as Fit
    from heckjax.results.match import Match as Match
    from heckjax.results.posterior import Posterior as Posterior
    from heckjax.sampling import sample as sample
    from heckjax.simulating import Simulated as Simulated
    from heckjax.simulating import simulate as simulate
    from heckjax.simulation.choice_based import choice_based as choice_based
    from heckjax.simulation.designs import Draw as Draw
    from heckjax.solvers.newton import newton as newton
    from heckjax.solvers.status import Status as Status
    from heckjax.study.run import run_study as run_study
    from heckjax.study.study import Study as Study
    from heckjax.study.study import load_study as load_study

__version__ = "0.2.0"

# JAX, pandas and formulaic take a second to import, so each name loads on first use.
_PACKAGES = ("datasets", "models")
_NAMES = {
    "custom": ("maximize", "nuts"),
    "errors": (
        "BoundaryWarning",
        "CollinearityWarning",
        "ConvergenceWarning",
        "DataError",
        "HeckjaxWarning",
        "StudyWarning",
    ),
    "estimation.estimators": ("Estimate",),
    "solvers.newton": ("newton",),
    "solvers.status": ("Status",),
    "examples": ("write_examples",),
    "fitting": ("fit",),
    "frames.files": ("read_table",),
    "many": ("Fits", "fit_many"),
    "matching": ("match",),
    "models.likelihood": ("loglik",),
    "models.pointwise": ("logpdf",),
    "propensities": ("propensity",),
    "ranking": ("rank_copulas",),
    "results.compare": ("Comparison", "compare"),
    "results.fit": ("Fit",),
    "results.match": ("Match",),
    "results.posterior": ("Posterior",),
    "sampling": ("sample",),
    "simulating": ("Simulated", "simulate"),
    "simulation.choice_based": ("choice_based",),
    "simulation.designs": ("Draw",),
    "study.run": ("run_study",),
    "study.study": ("Study", "load_study"),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = [*_PACKAGES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"heckjax.{name}")
    if name in _HOMES:
        return getattr(import_module(f"heckjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'heckjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
