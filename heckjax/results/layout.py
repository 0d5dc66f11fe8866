"""Between the engine's padded vectors and labelled results."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from heckjax.estimation.reporting import derived_names
from heckjax.frames.sample import Sample
from heckjax.models import Family
from heckjax.models.likelihood import blocks
from heckjax.results.rowwise import Floats

Label = tuple[str, str]


def labelled(labels: Sequence[Label]) -> pd.MultiIndex:
    """An index of (equation, term). `from_tuples` would take a tenth of a small fit's time."""
    parts = list(zip(*labels, strict=True))
    places = [{name: place for place, name in enumerate(sorted(set(part)))} for part in parts]
    codes = [[place[name] for name in part] for place, part in zip(places, parts, strict=True)]
    levels = [list(place) for place in places]
    return pd.MultiIndex(levels, codes, names=["equation", "term"], verify_integrity=False)


class Layout:
    def __init__(self, family: Family, sample: Sample) -> None:
        self.family, self.sample = family, sample
        padded = blocks(family, sample.data)
        self.labels: dict[str, list[Label]] = {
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

    def joined(self, theta: Mapping[str, Floats]) -> Floats:
        """The inverse of `split`, with zeros for the padding."""
        whole = np.zeros(self.width)
        whole[self.real] = np.concatenate([theta[name] for name in self.places])
        return whole

    @property
    def of_theta(self) -> list[Label]:
        return [label for each in self.labels.values() for label in each]

    @cached_property
    def reported(self) -> dict[Label, int]:
        """A fit's parameters as they are shown, each with its place in the engine's report."""
        found = {
            label: int(place)
            for name in self.shown
            for label, place in zip(self.labels[name], self.places[name], strict=True)
        }
        derived = enumerate(derived_names(self.family), self.width)
        return found | {("error", name): place for place, name in derived}

    @property
    def index(self) -> pd.MultiIndex:
        return labelled(list(self.reported))

    def positions(self, labels: Iterable[Label]) -> list[int]:
        """Of some parameters, among those shown."""
        order = {label: position for position, label in enumerate(self.reported)}
        return [order[label] for label in labels]

    def natural_columns(self, thetas: Floats) -> dict[str, Floats]:
        """A value for each theta, of the error parameters by name, then "equation:term"."""
        parts = self.split(thetas)
        columns = {p.name: p.natural(parts[p.name][:, 0]) for p in self.family.parameters}
        for name in filter(self.sample.regressors.__contains__, self.shown):
            columns |= {
                ":".join(key): c for key, c in zip(self.labels[name], parts[name].T, strict=True)
            }
        return columns

    def theta_cov(
        self, theta: Mapping[str, Floats], cov: pd.DataFrame, through_lambda: bool
    ) -> Floats:
        """From the reported covariance. The two-step's rho is known only as lambda over sigma."""
        labels = self.of_theta
        jacobian = np.zeros((len(labels), len(cov)))
        jacobian[np.arange(len(labels)), self.positions(labels)] = 1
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
                both = self.positions([("error", covariance), ("error", scale)])
                row[both] = 1 / sigma, -rho / sigma
            row /= parameter.slope(theta[parameter.name][0])
        known = np.nan_to_num(cov.to_numpy()) if through_lambda else cov.to_numpy()
        return jacobian @ known @ jacobian.T
