"""A study's config, from TOML or a mapping, checked in full before any work."""

import hashlib
import inspect
import itertools
import json
import math
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from heckjax.checks import bind, check_choice, check_count, check_number, check_seed, check_vector
from heckjax.errors import DataError, did_you_mean
from heckjax.estimation.estimators import Estimator
from heckjax.models import Family
from heckjax.simulation.choice_based import treatment_design
from heckjax.simulation.designs import Design
from heckjax.simulation.from_family import design_for
from heckjax.study.estimators import METHODS
from heckjax.study.functions import UserEstimator, describe, resolve

DESIGNS: dict[str, Callable[..., Design]] = {"normal": design_for, "treatment": treatment_design}
MOST_CELLS = 10_000
MOST_REPLICATIONS = 100_000_000
_DEFAULTS: dict[str, Any] = {
    "title": "Monte Carlo study",
    "seed": 0,
    "replications": 1000,
    "estimators": ["ols", "twostep", "ml"],
    "level": 0.95,
    "dtype": None,
    "chunk": None,
    "show": None,
    "terms": None,
    "design": {},
    "grid": {},
}


class Cell(NamedTuple):
    label: str
    varied: dict[str, Any]
    """The values that the grid sets."""
    design: Design

    @property
    def id(self) -> str:
        return digest(self.design.values)


class Method(NamedTuple):
    estimator: Estimator
    settings: dict[str, Any]


@dataclass(frozen=True)
class Config:
    given: dict[str, Any]
    """The config as JSON, with defaults filled in and functions by name."""
    folder: Path
    """Where the config's files are looked for."""
    cells: list[Cell]
    methods: dict[str, Method]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def as_json(value: Any) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic) or hasattr(value, "__array__"):
            return np.asarray(value).tolist()
        if isinstance(value, range):
            return list(value)
        if isinstance(value, Family):
            return repr(value)
        if callable(value):
            return describe(value)
        raise DataError(f"A config cannot hold {value!r}.")

    return json.loads(json.dumps(value, default=plain))


def read_config(source: str | PathLike[str] | Mapping[str, Any], **overrides: Any) -> Config:
    folder = Path.cwd()
    if not isinstance(source, Mapping):
        path = Path(source)
        try:
            source, folder = tomllib.loads(path.read_text("utf-8-sig")), path.resolve().parent
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise DataError(f"{path} is not valid TOML: {error}.") from error
    for key in source:
        if key not in _DEFAULTS:
            hint = (
                did_you_mean(key, _DEFAULTS) or " Values of the design go under [design] or [grid]."
            )
            raise DataError(f"The config has an unknown key {key!r}.{hint}")
    raw = _DEFAULTS | dict(source) | {k: v for k, v in overrides.items() if v is not None}
    for key, kind in {
        "design": Mapping,
        "grid": Mapping,
        "estimators": list | tuple,
        "title": str,
    }.items():
        if not isinstance(raw[key], kind):
            raise DataError(f"{key} cannot be {raw[key]!r}; see docs/studies.md.")
    raw["seed"] = check_seed(raw["seed"])
    raw["replications"] = check_count("replications", raw["replications"], 1, MOST_REPLICATIONS)
    raw["level"] = check_number("level", raw["level"], lambda v: 0 < v < 1, "between 0 and 1")
    if raw["dtype"] is not None:
        check_choice("dtype", raw["dtype"], ["float64", "float32"])
    if raw["chunk"] is not None:
        raw["chunk"] = check_count("chunk", raw["chunk"], 1, 1_000_000)
    if raw["show"] is not None:
        _check_names("show", raw["show"])
    if raw["terms"] is not None:
        if not isinstance(raw["terms"], Mapping) or set(raw["terms"]) != {"outcome", "selection"}:
            raise DataError("terms must have the keys outcome and selection.")
        for equation, names in raw["terms"].items():
            _check_names(f"terms.{equation}", names)
    model = None if "function" in raw["design"] else raw["design"].get("model")
    cells = _cells(raw["design"], raw["grid"], folder)
    return Config(
        as_json(raw), folder, cells, _methods(raw["estimators"], raw["level"], model, folder)
    )


def _check_names(key: str, names: Any) -> None:
    texts = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not (texts and 0 < len(set(names)) == len(names)):
        raise DataError(f"{key} must be a list of distinct names; got {names!r}.")


def design_maker(function: Any, folder: Path) -> Callable[[Mapping[str, Any]], Design]:
    """From a cell's values to its design, for a built-in design's name or a user's function."""
    if isinstance(function, str) and ":" not in function:
        make = DESIGNS[check_choice("function", function, list(DESIGNS))]
        return lambda values: make(**bind(make, values, 0, "The design"))
    draw = resolve(function, folder)
    parameters = inspect.signature(draw).parameters

    def value_of(name: str, value: Any) -> Any:
        parameter = parameters.get(name)
        real = parameter and (
            parameter.annotation in (float, "float") or isinstance(parameter.default, float)
        )
        if isinstance(value, list):
            return check_vector(name, value)
        if real or isinstance(value, float):
            return check_number(name, value, lambda _: True, "a number")
        if not isinstance(value, int | str):
            raise DataError(
                f"{name} must be a number, text, true or false, or a list; got {value!r}."
            )
        return value

    def design(values: Mapping[str, Any]) -> Design:
        checked = bind(draw, values, 1, f"The design {describe(function)}")
        return Design(draw, {name: value_of(name, value) for name, value in checked.items()})

    return design


def _cells(design: Mapping[str, Any], grid: Mapping[str, Any], folder: Path) -> list[Cell]:
    make = design_maker(design.get("function", "normal"), folder)
    fixed, axes = as_json({k: v for k, v in design.items() if k != "function"}), []
    if isinstance(design.get("model"), Family):
        fixed["model"] = design["model"]
    for name, values in as_json(dict(grid)).items():
        if not (isinstance(values, list) and values):
            raise DataError(
                f"grid.{name} must be a list of values; a single one goes under [design]."
            )
        # A table sets several values together, such as an error law and its degrees of freedom.
        axes.append([value if isinstance(value, dict) else {name: value} for value in values])
    if (count := math.prod(map(len, axes))) > MOST_CELLS:
        raise DataError(f"The grid has {count:,} cells, and the limit is {MOST_CELLS:,}.")
    cells: dict[str, Cell] = {}
    for parts in itertools.product(*axes):
        varied = {name: value for part in parts for name, value in part.items()}
        names = [*fixed, *(name for part in parts for name in part)]
        if twice := [name for name in varied if names.count(name) > 1]:
            raise DataError(f"{twice[0]} is set twice, in [design] or on two axes of [grid].")
        label = ", ".join(f"{name}={value}" for name, value in varied.items()) or "all"
        cell = Cell(label, varied, make(fixed | varied))
        if cells.setdefault(cell.id, cell) is not cell:
            raise DataError(f"The grid has the cell '{label}' twice.")
    return list(cells.values())


def _methods(entries: list[Any], level: float, model: Any, folder: Path) -> dict[str, Method]:
    methods: dict[str, Method] = {}
    for entry in entries:
        if not isinstance(entry, Mapping):
            entry = {"function" if callable(entry) or ":" in str(entry) else "method": entry}
        options = {k: v for k, v in entry.items() if k not in ("name", "method", "function")}
        estimator: Estimator
        if "function" in entry and "method" not in entry:
            function = resolve(entry["function"], folder)
            name = entry.get("name", describe(function))
            options = as_json(bind(function, options, 5, f"The estimator {name}"))
            frozen = ((k, tuple(v) if isinstance(v, list) else v) for k, v in options.items())
            estimator = UserEstimator(function, tuple(frozen))
            settings = {"method": "user", **options}
        else:
            if "function" in entry:
                raise DataError("An estimator has a method or a function, not both.")
            method = check_choice(
                "An estimator", entry.get("method", entry.get("name")), list(METHODS)
            )
            name = entry.get("name", method)
            if model and "model" in inspect.signature(METHODS[method]).parameters:
                options.setdefault("model", model)
            estimator = METHODS[method](
                level, **bind(METHODS[method], options, 1, f"The estimator {name}")
            )
            settings = {"method": method, **as_json(options)}
        if not isinstance(name, str) or name in methods:
            raise DataError(f"Each estimator needs a name of its own; {name!r} will not do.")
        methods[name] = Method(estimator, settings)
    if not methods:
        raise DataError("estimators is empty.")
    return methods
