"""Draw maxima.png: the two maxima of the likelihood in Greene's textbook example."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import heckjax as hj

fit = hj.fit(
    "lfp ~ age + age^2 + faminc + kids + educ",
    "wage ~ exper + exper^2 + educ + city",
    hj.datasets.mroz(),
)
profile = fit.profile(np.tanh(np.linspace(-1.3, 4.4, 115)))
figure, axis = plt.subplots(figsize=(8, 3), layout="constrained")
axis.plot(np.arctanh(profile.rho), profile.loglik, color="0.35")
labels = ("heckjax", "#0072B2"), ("Stata, R and gretl", "#D55E00")
for (name, colour), peak in zip(labels, fit.maxima.itertuples(), strict=True):
    place = np.arctanh(peak.rho), peak.loglik
    axis.plot(*place, "o", color=colour, markersize=8)
    text = f"{name}\nrho = {peak.rho:.3f}, {peak.loglik:.2f}"
    axis.annotate(text, place, (0, 10), textcoords="offset points", ha="center", color=colour)
ticks = [-0.8, -0.5, 0, 0.5, 0.8, 0.95, 0.99, 0.999]
axis.set_xticks(np.arctanh(ticks), map(str, ticks))
axis.set(xlabel="rho", ylabel="profile log-likelihood", ylim=(None, fit.loglik + 45))
axis.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
