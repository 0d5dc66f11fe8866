"""The accelerator's layout, run on the CPU; and how batches are sized."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import run, small_study
from hard_samples import hard_samples
from numpy.testing import assert_allclose, assert_array_equal

import heckjax as hj
from heckjax import cli, runtime
from heckjax.runtime import batches, devices, dtypes
from heckjax.runtime.batches import Batcher, Capacity, in_batches
from heckjax.runtime.lanes import while_lanes
from heckjax.study import benchmark
from heckjax.study.executors import Cluster


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv("HECKJAX_LAYOUT", "accelerator")
    monkeypatch.setattr(devices, "cores", lambda: 1)


def awkward_heckman():
    """Large enough for float32 steps. Some lanes walk to the boundary, and some have bad data."""
    design = {"beta": [1, 1], "gamma": [0.2, 0.8], "errors": "skewed", "df": 2, "rho": 0.95}
    X, Z, D, y = map(np.array, hj.simulate(600, 32, seed=7, **design))
    D[0], y[1, D[1].argmax()], D[2], y[2] = False, np.inf, Z[2, :, 1] > 0, X[2, :, 1] ** 2
    return X, Z, D, y


@pytest.mark.parametrize(
    ("draw", "options", "kinds"),
    [
        (awkward_heckman, {}, 5),
        (awkward_heckman, {"method": "twostep"}, 4),
        (lambda: hard_samples("switching", "skewed", 8), {"model": "switching"}, 2),
        (lambda: hard_samples("heckprobit", "no_exclusion", 8), {"model": "heckprobit"}, 2),
    ],
    ids=["ml", "twostep", "switching", "heckprobit"],
)
def test_both_layouts_give_the_same_statuses_and_estimates(draw, options, kinds, request):
    data = draw()
    in_turn = hj.fit_many(*data, **options)
    request.getfixturevalue("accelerator")
    together = hj.fit_many(*data, **options)
    assert len(set(in_turn.status)) >= kinds
    assert_array_equal(together.status, in_turn.status)
    interior = in_turn.status != "boundary"
    assert_allclose(together.params[interior], in_turn.params[interior], rtol=1e-6, atol=1e-8)
    assert_allclose(together.se, in_turn.se, rtol=1e-4)
    assert_allclose(together.loglik, in_turn.loglik, rtol=0, atol=1e-3)


def test_a_study_resumes_in_the_other_layout(tmp_path, request):
    config = small_study(estimators=["ols"], replications=40)
    whole = run(config, tmp_path / "whole").replications
    run(config, tmp_path / "halves", replications=15)
    request.getfixturevalue("accelerator")
    halves = run(config, tmp_path / "halves").replications
    assert_allclose(halves.estimate, whole.estimate, rtol=1e-10)


def test_an_unknown_layout_is_refused(monkeypatch):
    monkeypatch.setenv("HECKJAX_LAYOUT", "gpu")
    with pytest.raises(hj.DataError, match="HECKJAX_LAYOUT must be"):
        hj.simulate(50)


def test_lanes_do_not_wait_for_the_slowest():
    lengths, stepped = np.random.default_rng(0).permutation([3] * 500 + [20] * 11 + [400]), []

    def count_down(length, scale):
        def step(state):
            jax.debug.callback(lambda _: stepped.append(1), state[0])
            return state[0] - 1, state[1] + scale * length

        return while_lanes(lambda state: state[0] > 0, step, (length, 0))[1]

    found = jax.jit(jax.vmap(count_down, (0, None)))(jnp.asarray(lengths), 2)
    assert_array_equal(found, 2 * lengths**2)
    jax.effects_barrier()
    assert len(stepped) == 512 * 3 + 32 * 17 + 8 * 380


def test_a_width_follows_the_memory_and_the_replications_left():
    def width(gigabytes, left, slots=1):
        return Capacity(True, gigabytes << 30, slots).width(1000, 7, left)

    assert [width(60, left) for left in (1, 1000, 1_000_000)] == [1, 1024, 131_072]
    assert width(4, 1_000_000) == 8192
    assert width(60, 1000, slots=8) == 128


def hungry(lockstep, numbers, count):
    """Needs a megabyte for each item."""
    return (
        jnp.sort(jnp.sin(numbers[:, None] + jnp.arange(1 << 17, dtype=float)))[:, 0] * 0 + numbers
    )


def test_a_program_too_large_for_the_memory_is_narrowed_before_it_runs(accelerator, monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda: 8 << 20)
    ran = []

    def work(batch):
        found = batch.run(hungry, (), batch.numbers)
        ran.append(batch.width)
        return found

    assert_array_equal(in_batches(work, 20, (10, 2)), np.arange(20))
    assert 2 <= max(ran) <= 6


def test_running_out_of_memory_halves_the_batch():
    def work(batch, room):
        if batch.width > room:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return batch.numbers

    batcher = Batcher(64)
    assert_array_equal(batcher.map(lambda batch: work(batch, 20), range(5, 105)), range(5, 105))
    assert batcher.width == 16
    with pytest.raises(MemoryError, match="even one data set"):
        batcher.map(lambda batch: work(batch, 0), range(3))


def test_a_tpu_defaults_to_float32_and_leaves_float64_to_the_host(monkeypatch):
    monkeypatch.setattr(dtypes, "device", lambda: SimpleNamespace(platform="tpu"))
    assert hj.simulate(50).y.dtype == np.float32
    with runtime.precision("float64"):
        assert jax.config.jax_default_device.platform == "cpu"


def test_a_cluster_is_sized_by_its_workers(monkeypatch):
    client = SimpleNamespace(nthreads=lambda: {f"worker {i}": 32 for i in range(10)})
    for is_cpu, slots in (True, 320), (False, 10):
        theirs = Capacity(not is_cpu, 7 << 30, 1), is_cpu
        monkeypatch.setattr(Cluster, "call", lambda *_, theirs=theirs: theirs)
        assert Cluster(client).capacity("float64") == (not is_cpu, 7 << 30, slots)


def test_a_clusters_client_opens_no_device(tmp_path):
    from distributed import LocalCluster

    config = small_study(estimators=["ols"], replications=10)
    # With a platform that does not exist, any use of a device raises.
    program = (
        "import sys, jax, heckjax as hj; jax.config.update('jax_platforms', 'none'); "
        f"study = hj.run_study({config}, sys.argv[1], scheduler=sys.argv[2], progress=False); "
        "assert study.statuses.to_numpy().sum() == 20"
    )
    options = {"processes": False, "protocol": "tcp://", "dashboard_address": None}
    with LocalCluster(n_workers=1, host="127.0.0.1", **options) as cluster:
        command = [sys.executable, "-c", program, tmp_path, cluster.scheduler_address]
        subprocess.run(command, check=True)


def test_the_benchmark_reports_and_catches_a_wrong_device(capsys, monkeypatch):
    monkeypatch.setattr(benchmark, "DESIGNS", {"easy": {"n": 1000}})
    assert cli.main(["benchmark", "--replications", "20"]) == 0
    report = capsys.readouterr().out
    assert all(text in report for text in (f"jax {jax.__version__}", "| easy |", "results agree"))

    def slightly_off(work, *arguments):
        X, Z, D, y = batches.in_batches(work, *arguments)
        return X, Z, D, y * 1.001

    monkeypatch.setattr(benchmark, "in_batches", slightly_off)
    assert cli.main(["benchmark", "--replications", "20"]) == 1
    assert "DO NOT AGREE" in capsys.readouterr().out
