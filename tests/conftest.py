import json
import os
from pathlib import Path

import jax
import pandas as pd
import pytest

import heckjax as hj

# Tests share one cache of compiled programs, apart from the user's own.
os.environ["HECKJAX_CACHE"] = str(Path(__file__).parent.parent / ".program_cache")

DATA = Path(__file__).parent / "data"


def load_cases(folder):
    paths = sorted(set((DATA / folder).glob("*.json")) - {DATA / "hard" / "tails.json"})
    return {path.stem: json.loads(path.read_text()) for path in paths}


def case_data(case):
    if case["data"] == "mroz87.csv":
        return hj.datasets.mroz()
    return pd.read_csv(DATA / "reference" / case["data"])


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def mroz():
    return hj.datasets.mroz()


@pytest.fixture
def frame():
    return hj.simulate(400, seed=1).frame()


def small_study(**changes):
    design = {"n": 60, "beta": [1, 1], "gamma": [0, 1, 1]}
    return {"seed": 5, "replications": 100, "design": design, "grid": {"rho": [0.0, 0.5]}} | changes


def run(config, out, **options):
    return hj.run_study(config, out, **{"progress": False, "report": False} | options)
