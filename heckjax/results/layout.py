"""Between the engine's padded vectors and labelled results."""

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
