"""Checks on the options of matching and of semiparametric fits, for frames and studies alike."""

from typing import Any

from heckjax.causal.matching import ESTIMANDS, METHODS, Options
from heckjax.causal.semiparametric import CONTROLS, MOST_ORDER
from heckjax.checks import check_choice, check_count, check_number
from heckjax.errors import DataError

NEEDS_SHARE = (
    "A choice-based sample identifies the odds of treatment only up to scale, so {} depends on the "
    "population share of the treated, which the sample does not reveal. Pass population_share="
)


def check_share(share: Any) -> float | None:
    if share is None:
        return None
    return check_number("population_share", share, lambda p: 0 < p < 1, "between 0 and 1")


def is_choice_based(sampling: str, population_share: float | None) -> bool:
    """A population share implies it."""
    check_choice("sampling", sampling, ["random", "choice_based"])
    return sampling == "choice_based" or population_share is not None


def _positive(name: str, value: Any) -> float | None:
    return None if value is None else check_number(name, value, lambda v: v > 0, "positive")


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise DataError(f"{name} must be true or false; got {value!r}.")
    return bool(value)


def matching_options(
    estimand: str = "att",
    method: str = "nearest",
    neighbors: int = 1,
    replace: bool = True,
    caliper: float | None = None,
    bandwidth: float | None = None,
    common_support: bool = False,
    sampling: str = "random",
    population_share: float | None = None,
    score_known: bool = False,
    variance_neighbors: int | None = None,
    sample_variance: bool = False,
    bootstrap: int | None = None,
) -> tuple[Options, int]:
    """The options, and the number of bootstrap draws. What a method cannot honour is refused."""
    estimand = check_choice("estimand", str(estimand).lower(), list(ESTIMANDS))
    share = check_share(population_share)
    smooths = check_choice("method", method, METHODS) in METHODS[2:]
    if is_choice_based(sampling, share) and share is None and estimand == "ate":
        raise DataError(
            NEEDS_SHARE.format("the population ATE") + ", or estimate the ATT and call its "
            "sensitivity() for the ATE over a range of shares."
        )
    unused = {
        "neighbors": method != "nearest" and neighbors != 1,
        "replace": method != "nearest" and not replace,
        "caliper": smooths and caliper is not None,
        "bandwidth": not smooths and bandwidth is not None,
        "variance_neighbors": smooths and variance_neighbors is not None,
        "sample_variance": smooths and sample_variance,
    }
    for name in filter(unused.get, unused):
        raise DataError(f"{name} does not apply to method={method!r}.")
    if bootstrap is not None and not smooths:
        raise DataError(
            "The bootstrap is not valid for matching on neighbours. Use the default errors."
        )
    if method == "radius" and caliper is None:
        raise DataError("method='radius' needs a caliper, in standard deviations of the score.")
    if estimand == "ate" and not replace:
        raise DataError(
            "Without replacement each unit is in one pair, so choose the ATT or the ATC."
        )
    if _flag("sample_variance", sample_variance) and not _flag("score_known", score_known):
        raise DataError(
            "sample_variance needs score_known=True: the 2016 correction is for the "
            "population effect."
        )
    variance_neighbors = 2 if variance_neighbors is None else variance_neighbors
    options = Options(
        estimand=estimand,
        method=method,
        neighbors=check_count("neighbors", neighbors, 1, 10**7 if replace else 100),
        replace=_flag("replace", replace),
        caliper=_positive("caliper", caliper),
        bandwidth=_positive("bandwidth", bandwidth),
        common_support=_flag("common_support", common_support),
        population_share=share,
        variance_neighbors=check_count("variance_neighbors", variance_neighbors, 0, 10**7),
        sample_variance=sample_variance,
    )
    return options, check_count("bootstrap", 200 if bootstrap is None else bootstrap, 20, 100_000)


def control_options(
    control: str = "series", order: int | None = None, bandwidth: float | None = None
) -> tuple[str, int, float]:
    """With zero for a setting that the data choose."""
    check_choice("control", control, CONTROLS)
    for name, value, owner in (("order", order, "series"), ("bandwidth", bandwidth, "pairwise")):
        if value is not None and control != owner:
            raise DataError(f"{name} applies to control={owner!r}, not to {control!r}.")
    order = 0 if order is None else check_count("order", order, 1, MOST_ORDER)
    return control, order, _positive("bandwidth", bandwidth) or 0.0
