import json
from pathlib import Path

import jax
import pandas as pd
import pytest

import heckjax as hj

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
