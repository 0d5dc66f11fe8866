"""`rank_copulas`: which form of dependence fits best."""

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from heckjax import runtime
from heckjax.errors import BoundaryWarning, ConvergenceWarning
from heckjax.fitting import fit
from heckjax.models import Copula

_SYMMETRIC, _ONE_SIDED = ("gaussian", "frank", "fgm", "amh"), ("clayton", "gumbel", "joe")


def rank_copulas(
    selection: str, outcome: str, data: Any, copulas: Sequence[Copula] | None = None, **options: Any
) -> pd.DataFrame:
    """Fit each copula, by default all 16 with their rotations, and rank them by AIC.

    `options` go to `fit`. The column `fit` holds each result.
    """
    if copulas is None:
        copulas = [
            *map(Copula, _SYMMETRIC),
            *(Copula(name, turn) for name in _ONE_SIDED for turn in (0, 90, 180, 270)),
        ]

    def row(copula: Copula) -> dict[str, Any]:
        found = fit(selection, outcome, data, model=copula, **options)
        errors = {name: found.params.get(("error", name)) for name in ("theta", "tau")}
        facts = {
            "aic": found.aic,
            "bic": found.bic,
            "loglik": found.loglik,
            **errors,
            "status": found.status,
        }
        return {"copula": copula.kind, "rotation": copula.rotation, **facts, "fit": found}

    # A copula of the wrong sign ends on its boundary, which the table says.
    with warnings.catch_warnings():
        for category in (BoundaryWarning, ConvergenceWarning):
            warnings.simplefilter("ignore", category)
        table = pd.DataFrame(runtime.in_parallel(row, copulas))
    return table.sort_values(["aic", "loglik"], ascending=[True, False], ignore_index=True)
