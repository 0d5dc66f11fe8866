"""Draw posteriors.png: Heckman's posterior closes in on the truth, and the naive one does not."""

from pathlib import Path

import matplotlib.pyplot as plt

import heckjax as hj

SIZES = [128, 512, 4096]
MODELS = {"Heckman": ("heckman", "#0072B2"), "naive": ("linear", "#D55E00")}

data = hj.simulate(SIZES[-1], beta=[0.5, -0.5], gamma=[0.3, -1, 1], rho=0.6, seed=3).frame()
figure, axes = plt.subplots(
    1, len(SIZES), figsize=(11, 3.2), sharex=True, sharey=True, layout="constrained"
)
for axis, n in zip(axes, SIZES, strict=True):
    for name, (model, colour) in MODELS.items():
        draws = hj.sample("d ~ x1 + z1", "y ~ x1", data[:n], model=model).draws["outcome"][::4]
        axis.scatter(
            draws["Intercept"], draws["x1"], 4, colour, alpha=0.35, linewidths=0, label=name
        )
    axis.plot(0.5, -0.5, "k+", markersize=14, label="truth")
    axis.set(title=f"N = {n:,}", xlabel="intercept")
axes[0].set_ylabel("slope")
axes[-1].legend(frameon=False)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
