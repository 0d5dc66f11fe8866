"""No finished work is lost, and nothing is counted twice."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pandas as pd
import pytest
from conftest import DATA, run, small_study
from numpy.testing import assert_allclose

import heckjax as hj

LONG = """
seed = 5
replications = 12000
chunk = 250
estimators = ["ols", "ml"]
design = { n = 60, beta = [1, 1], gamma = [0, 1, 1] }
grid = { rho = [0.0, 0.5] }
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "long.toml"
    path.write_text(LONG)
    return path


@pytest.fixture(scope="module")
def unbroken(config, tmp_path_factory):
    return run(config, tmp_path_factory.mktemp("unbroken"))


def chunks(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("chunks/*/*/*.parquet")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def wait_for_chunks(folder, count):
    deadline = time.monotonic() + 200
    while len(chunks(folder)) < count:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def start(config, out):
    command = [sys.executable, "-m", "heckjax", "study", config, "--out", out, "--quiet"]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip


def assert_same(study, other):
    pd.testing.assert_frame_equal(study.replications, other.replications, check_exact=True)
    assert (study.folder / "summary.csv").read_bytes() == (
        other.folder / "summary.csv"
    ).read_bytes()


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_stopped_run_resumes_to_the_same_bits(config, unbroken, tmp_path, how):
    process = start(config, tmp_path)
    wait_for_chunks(tmp_path, 6)
    process.send_signal(how)
    message = process.communicate()[1]
    if how == signal.SIGINT:
        assert (process.returncode, message.count("\n")) == (130, 1)
    finished = chunks(tmp_path)
    with pytest.warns(hj.StudyWarning, match="unfinished"):
        assert 0 < hj.load_study(tmp_path).statuses.sum(axis=None) < 48_000
    assert_same(run(config, tmp_path), unbroken)
    assert finished.items() <= chunks(tmp_path).items()


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_second_run_waits_for_the_first(config, unbroken, tmp_path):
    process = start(config, tmp_path)
    wait_for_chunks(tmp_path, 1)
    with pytest.warns(hj.StudyWarning, match="Waiting"):
        study = run(config, tmp_path)
    assert process.communicate()[1] == ""
    assert_same(study, unbroken)


def test_a_full_disk_leaves_no_partial_chunk(config, unbroken, tmp_path, monkeypatch):
    room = iter(range(9))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            run(config, tmp_path)
    assert len(chunks(tmp_path)) == 8
    assert not list(tmp_path.rglob("*.partial"))
    assert_same(run(config, tmp_path), unbroken)


def test_damaged_chunks_are_computed_again_and_overlaps_count_once(config, unbroken, tmp_path):
    run(small_study(estimators=["ols", "ml"], replications=400, chunk=400), tmp_path / "other")
    shutil.copytree(unbroken.folder, tmp_path / "study")
    truncated, flipped, empty = sorted(chunks(tmp_path / "study"))[5:8]
    shutil.copytree(
        tmp_path / "other" / "chunks", tmp_path / "study" / "chunks", dirs_exist_ok=True
    )
    truncated.write_bytes(truncated.read_bytes()[:-100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 3] ^= 1
    flipped.write_bytes(content)
    empty.write_bytes(b"")
    with pytest.warns(hj.StudyWarning, match="damaged") as caught:
        study = run(config, tmp_path / "study")
    assert len(caught) == 3
    assert_same(study, unbroken)


def test_growing_a_study_computes_only_what_is_new(tmp_path):
    run(small_study(estimators=["ml"], grid={"rho": [0.5]}, replications=30), tmp_path / "grown")
    before, config = chunks(tmp_path / "grown"), small_study(estimators=["ols", "ml"])
    assert_same(run(config, tmp_path / "grown"), run(config, tmp_path / "whole"))
    after = chunks(tmp_path / "grown")
    assert before.items() <= after.items()
    assert sum(len(pd.read_parquet(path)) for path in after) == 2 * 2 * 100


CONFLICTS = {
    "seed is 5": {"seed": 6},
    "level is 0.95": {"level": 0.9},
    "100 replications": {"replications": 50},
    "cell with rho = 0.5": {"grid": {"rho": [0.0, 0.4]}},
    "cell with sigma = 1.0": {"grid": {"rho": [0.0, 0.5], "sigma": [2]}},
    "estimator 'ols'": {"estimators": [{"name": "ols", "method": "probit"}]},
}


@pytest.mark.parametrize("reason", CONFLICTS)
def test_a_conflicting_config_is_refused_untouched(tmp_path, reason):
    config = small_study(estimators=["ols"])
    run(config, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(hj.DataError, match=reason):
        run(config | CONFLICTS[reason], tmp_path)
    assert contents(tmp_path) == before


def test_foreign_folders_are_refused(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(hj.DataError, match="not a study"):
        run(small_study(), tmp_path)
    (tmp_path / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(hj.DataError, match="newer heckjax"):
        hj.load_study(tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_a_folder_of_format_1_opens_whole_and_resumes(tmp_path):
    shutil.copytree(DATA / "study_format_1", tmp_path, dirs_exist_ok=True)
    study, written = hj.load_study(tmp_path), pd.read_csv(tmp_path / "summary.csv")
    assert len(study.replications) == 2 * 20 * (3 + 8)
    pd.testing.assert_frame_equal(study.summary()[list(written)], written)
    fit = hj.fit("d ~ x1 + z1", "y ~ x1", study.dataset("rho=0.5", 19), method="ols")
    stored = study.replications.query(
        "cell == 'rho=0.5' and replication == 19 and estimator == 'ols'"
    )
    assert_allclose(stored.estimate, fit.params)
    before = chunks(tmp_path)
    config = json.loads((tmp_path / "manifest.json").read_text())["config"]
    assert (run(config, tmp_path, replications=25).statuses.sum(axis=1) == 25).all()
    assert before.items() <= chunks(tmp_path).items()


def test_dask_gives_the_same_results_though_a_worker_is_killed(config, unbroken, tmp_path):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    options |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        victim, at_the_kill = next(iter(client.run(os.getpid).values())), []

        def kill():
            wait_for_chunks(tmp_path / "long", 10)
            os.kill(victim, signal.SIGKILL)
            at_the_kill.append(len(chunks(tmp_path / "long")))

        killer = threading.Thread(target=kill)
        killer.start()
        study = run(config, tmp_path / "long", scheduler=client)
        killer.join()

        def median(key, X, Z, D, y):
            return hj.Estimate({"median": Z[:, 1].sort()[30]}, {})

        own = small_study(estimators=[median])
        assert_same(
            run(own, tmp_path / "a", scheduler=cluster.scheduler_address), run(own, tmp_path / "b")
        )
    assert at_the_kill[0] < len(chunks(tmp_path / "long"))
    pd.testing.assert_frame_equal(study.replications, unbroken.replications, rtol=1e-8, atol=1e-8)
