"""Families of selection models."""

from heckjax.models.binary import Probit
from heckjax.models.family import Family, Index, Outcome, Parameter, correlation, scale
from heckjax.models.heckman import Heckman
from heckjax.models.linear import Linear

__all__ = [
    "Family",
    "Heckman",
    "Index",
    "Linear",
    "Outcome",
    "Parameter",
    "Probit",
    "correlation",
    "scale",
]

FAMILIES: dict[str, Family] = {"heckman": Heckman(), "linear": Linear()}


def family_for(model: str | Family) -> Family:
    if isinstance(model, Family):
        return model
    if not isinstance(model, str) or model not in FAMILIES:
        raise ValueError(f"model must be a Family or one of {', '.join(FAMILIES)}; got {model!r}")
    return FAMILIES[model]
