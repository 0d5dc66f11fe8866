"""What an installed copy offers."""

import sys
import zipfile
from pathlib import Path

import pytest
from conftest import run, small_study
from hatchling.builders.wheel import WheelBuilder

import heckjax as hj
from heckjax.cli import main

ROOT = Path(__file__).parent.parent


def test_every_public_name_loads():
    assert all(getattr(hj, name).__name__.endswith(name) for name in hj.__all__)


def test_the_wheel_has_its_types_configs_and_data(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        names = {name.removeprefix("heckjax/") for name in archive.namelist()}
    wanted = {"py.typed", "configs/quickstart.toml", "datasets/mroz.csv", "study/report.html"}
    assert wanted <= names


def test_examples_are_written_and_an_edited_one_is_kept(tmp_path, capsys):
    assert main(["examples", str(tmp_path)]) == 0
    configs = {path.name for path in ROOT.glob("configs/*.*")}
    assert {path.name for path in tmp_path.iterdir()} == configs | {"mroz.csv"}
    (tmp_path / "quickstart.toml").write_text("seed = 2")
    assert main(["examples", str(tmp_path)]) == 1
    assert "quickstart.toml exists and differs" in capsys.readouterr().err
    assert (tmp_path / "quickstart.toml").read_text() == "seed = 2"


def test_a_missing_extra_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ModuleNotFoundError, match=r"heckjax\[dask\]"):
        run(small_study(), tmp_path / "study", scheduler="a scheduler")
    assert not (tmp_path / "study").exists()
