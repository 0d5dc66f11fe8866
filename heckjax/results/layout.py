"""Between the engine's padded vectors and labelled results."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from heckjax.estimation.reporting import derived_names
from heckjax.frames.sample import Sample
from heckjax.models import Family
from heckjax.models.likelihood import blocks
from heckjax.results.rowwise import Floats


class Layout:
    def __init__(self, family: Family, sample: Sample) -> None:
        self.family, self.sample = family, sample
        padded = blocks(family, sample.data)
        self.labels: dict[str, list[tuple[str, str]]] = {
            name: [(name, term) for term in sample.regressors[name].terms]
            if name in sample.regressors
            else [("error", name)]
            for name in family.equations
        }
        self.places = {
            name: padded[name].start + np.arange(len(labels))
            for name, labels in self.labels.items()
        }
        self.width = padded[family.equations[-1]].stop
        self.real = np.concatenate(list(self.places.values()))
        """The places in theta that are not padding."""
        self.shown = sorted(family.equations, key=lambda name: name != "selection")

    def split(self, theta: Floats) -> dict[str, Floats]:
        return {name: theta[..., place] for name, place in self.places.items()}

    def reported(self) -> tuple[pd.MultiIndex, list[int]]:
        """The labels of a fit's parameters, and their places in the reported vector."""
        derived = derived_names(self.family)
        labels = [label for name in self.shown for label in self.labels[name]]
        labels += [("error", name) for name in derived]
        places = [place for name in self.shown for place in self.places[name]]
        places += range(self.width, self.width + len(derived))
        return pd.MultiIndex.from_tuples(labels, names=["equation", "term"]), places

    def natural_table(self, thetas: Floats) -> pd.DataFrame:
        """A row for each theta: the error parameters by name, then "equation:term"."""
        parts = self.split(thetas)
        columns = {p.name: p.natural(parts[p.name][:, 0]) for p in self.family.parameters}
        for name in filter(self.sample.regressors.__contains__, self.shown):
            columns |= {
                ":".join(key): c for key, c in zip(self.labels[name], parts[name].T, strict=True)
            }
        return pd.DataFrame(columns)

    def theta_cov(
        self, theta: Mapping[str, Floats], cov: pd.DataFrame, through_lambda: bool
    ) -> Floats:
        """From the reported covariance. The two-step's rho is known only as lambda over sigma."""
        labels = [label for each in self.labels.values() for label in each]
        jacobian = np.zeros((len(labels), len(cov)))
        jacobian[np.arange(len(labels)), cov.index.get_indexer(labels)] = 1
        for parameter in self.family.parameters:
            if (label := ("error", parameter.name)) not in labels:
                continue
            row = jacobian[labels.index(label)]
            if through_lambda and parameter.dependence:
                scale, covariance = (
                    parameter.name.replace("rho", name) for name in ("sigma", "lambda")
                )
                sigma, rho = np.exp(theta[scale][0]), np.tanh(theta[parameter.name][0])
                row[:] = 0
                row[cov.index.get_indexer([("error", covariance), ("error", scale)])] = (
                    1 / sigma,
                    -rho / sigma,
                )
            row /= parameter.slope(theta[parameter.name][0])
        known = np.nan_to_num(cov.to_numpy()) if through_lambda else cov.to_numpy()
        return jacobian @ known @ jacobian.T
