"""Families of selection models."""

from collections.abc import Iterable

from heckjax.checks import check_choice
from heckjax.errors import DataError
from heckjax.models.banded import Heckprobit, Interval, Ordered
from heckjax.models.binary import Logit, Probit
from heckjax.models.copula import Copula
from heckjax.models.family import Family, Index, Outcome, Parameter, correlation, scale
from heckjax.models.heckman import Heckman
from heckjax.models.linear import Linear
from heckjax.models.poisson import Poisson
from heckjax.models.student import StudentT
from heckjax.models.switching import Switching
from heckjax.models.treatment import Treatment
from heckjax.models.varying import Varying
from heckjax.numerics.normal import log_cdf, log_pdf

__all__ = [
    "Copula", "Family", "Heckman", "Heckprobit", "Index", "Interval", "Linear", "Logit", "Ordered",
    "Outcome", "Parameter", "Poisson", "Probit", "StudentT", "Switching", "Treatment",
    "correlation", "log_cdf", "log_pdf", "scale",
]  # fmt: skip

FAMILIES: dict[str, Family] = {
    "heckman": Heckman(),
    "heckprobit": Heckprobit(),
    "switching": Switching(),
    "treatment": Treatment(),
    "student_t": StudentT(),
    "poisson": Poisson(),
    "linear": Linear(),
}
_WITH_SETTINGS = {
    "copula": "copula:clayton:90",
    "ordered": "ordered:4",
    "interval": "interval:-inf:0:5:inf",
}


def _named(model: str) -> Family:
    name, *settings = str(model).split(":")
    check_choice("model", name, [*FAMILIES, *_WITH_SETTINGS])
    try:
        if name == "copula":
            return Copula(settings[0], *map(int, settings[1:]))
        if name == "ordered":
            return Ordered(*map(int, settings))
        return (
            Interval([float(edge) for edge in settings]) if name == "interval" else FAMILIES[model]
        )
    except DataError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise DataError(
            f"model must be written as in {_WITH_SETTINGS.get(name, name)!r}; got {model!r}."
        ) from error


def family_for(model: str | Family, varying: Iterable[str] | None = None) -> Family:
    family = model if isinstance(model, Family) else _named(model)
    names = [
        check_choice("A varying parameter", name, [p.name for p in family.parameters])
        for name in varying or ()
    ]
    return Varying(family, tuple(sorted(names))) if names else family
