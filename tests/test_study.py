"""What a study computes and writes. test_store.py has what it survives."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import run, small_study
from numpy.testing import assert_allclose
from scipy import stats

import heckjax as hj
from heckjax.cli import main
from heckjax.simulation import batching
from heckjax.study.measures import MEASURES, performance

CONFIGS = Path(__file__).parent.parent / "configs"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return run(small_study(replications=300), tmp_path_factory.mktemp("study"))


@pytest.mark.filterwarnings("ignore::heckjax.BoundaryWarning")
def test_any_replication_comes_back_as_a_frame(study):
    loaded = hj.load_study(study.folder)
    rows = loaded.replications.query("cell == 'rho=0.5' and replication == 277")
    for cell in ("rho=0.5", 1, {"rho": 0.5}):
        frame = loaded.dataset(cell, 277)
        for method in study.estimators:
            tidy = hj.fit("d ~ x1 + z1", "y ~ x1", frame, method=method).tidy()
            both = tidy.merge(rows[rows.estimator == method], on=["equation", "term"])
            assert len(both) == len(tidy)
            assert_allclose(
                both[["estimate_x", "std_error", "conf_low", "conf_high"]],
                both[["estimate_y", "se", "lower", "upper"]],
                rtol=1e-5,
            )
    with pytest.raises(hj.DataError, match="matches 0 cells"):
        loaded.dataset("rho=0.7", 0)


def test_a_replication_depends_on_no_other_cell_or_chunk_and_cells_share_a_program(
    study, tmp_path, monkeypatch
):
    monkeypatch.setattr(batching, "plan_for", None)  # tracing again would call it
    monkeypatch.setenv("HECKJAX_CACHE", "off")
    other = run(small_study(replications=300, chunk=37, grid={"rho": [0.5, -0.2]}), tmp_path)
    ours, theirs = (
        s.replications.query("cell == 'rho=0.5'").reset_index(drop=True) for s in (study, other)
    )
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_the_summary_is_computed_from_the_replications(study):
    for over in ("all", "converged"):
        rows = study.replications.query("cell == 'rho=0.5' and estimator == 'ml' and term == 'rho'")
        rows = rows if over == "all" else rows[rows.status == "converged"]
        found = (
            study.summary(over).query("rho == 0.5 and estimator == 'ml' and term == 'rho'").iloc[0]
        )
        assert (found.over, found.replications) == (over, 300)
        assert (found.n_estimates, found.n_se) == (rows.estimate.count(), rows.se.count())
        assert found.bias == pytest.approx(rows.estimate.mean() - 0.5)
        assert found.coverage == pytest.approx(rows.dropna().eval("lower <= 0.5 <= upper").mean())
    assert study.statuses.loc["rho=0.5", "ml"]["boundary"] > 0
    assert (study.statuses.sum(axis=1) == 300).all()
    assert len(study.diagnostics) == 300 * 2 * 3
    assert len(pd.read_csv(study.folder / "summary.csv")) == len(study.summary())


def test_monte_carlo_errors_match_the_spread_over_repeated_studies():
    rng, rows = np.random.default_rng(0), []
    for _ in range(1500):
        estimate, se = rng.normal(2.3, 1, 400), 0.9 * np.sqrt(rng.chisquare(20, 400) / 20)
        se[:100], estimate[:10] = np.nan, np.nan
        rows.append(
            performance(estimate, se, estimate - 2 * se, estimate + 2 * se, np.full(400, 2.0))
        )
    found = pd.DataFrame(rows)
    assert (found[list(MEASURES)] == [390, 300, 300]).all(axis=None)
    for name in (name for names in MEASURES.values() for name in names):
        assert found[f"{name}_mcse"].mean() == pytest.approx(found[name].std(), rel=0.08), name
    expected = {
        "bias": 0.3, "median_bias": 0.3, "empirical_se": 1, "robust_se": 1, "rmse": 1.09**0.5,
        "model_se": 0.9, "relative_error": -0.1, "power": stats.nct.sf(1.8, 20, 2.3),
        "coverage": stats.nct.cdf(1.8, 20, 0.3) - stats.nct.cdf(-1.8, 20, 0.3),
    }  # fmt: skip
    assert found[list(expected)].mean().to_dict() == pytest.approx(expected, abs=0.006)


def test_statacorps_study_reproduces(tmp_path):
    study = run(CONFIGS / "statacorp.toml", tmp_path, replications=20_000)
    sizes = study.summary().query("equation == 'outcome'").set_index("term")["size"]
    found = [(study.diagnostics.raw_rho.abs() > 1).mean(), *sizes[["x1", "x2", "x3", "Intercept"]]]
    published = np.array([0.338, 0.070, 0.072, 0.060, 0.062])
    assert (np.abs(found - published) < 2 * np.sqrt(published * (1 - published) / 1000)).all()
    assert list(hj.load_study(tmp_path).dataset(0, 5)) == ["d", "y", "x1", "x2", "x3", "z1", "z2"]


@pytest.mark.parametrize(
    "name", sorted({p.stem for p in CONFIGS.glob("*.toml")} - {"statacorp", "calibration"})
)
def test_every_config_runs(name, tmp_path):
    # Each N is a compilation of its own, so a grid over N is cut to its first value.
    text = re.sub(r"(?m)^n = \[(\d+),.*", r"n = [\1]", (CONFIGS / f"{name}.toml").read_text())
    (tmp_path / "config.toml").write_text(text)
    study = run(tmp_path / "config.toml", tmp_path / "out", replications=4)
    assert (study.statuses.sum(axis=1) == 4).all()
    assert set(study.summary().dropna(subset="bias").estimator) == set(study.estimators)


def test_the_command_ends_in_a_table(tmp_path, capsys):
    arguments = [
        "study",
        str(CONFIGS / "quickstart.toml"),
        "--out",
        str(tmp_path),
        "--replications",
        "30",
    ]
    assert main(arguments) == 0
    printed = capsys.readouterr()
    assert re.search(r"rho=0.9 +ols +30 +-0\.2", printed.out)
    assert "fits/s" in printed.err
    assert (tmp_path / "report.html").read_text().count("data:image/png") >= 6
    assert main([*arguments[:-1], "0"]) == 1
    assert re.fullmatch(r"heckjax: error: replications must .*\n", capsys.readouterr().err)


def coin(key, n: int, shift: float):
    y = shift + jax.random.normal(key, (n,))
    return hj.Draw(jnp.ones((n, 1)), jnp.ones((n, 1)), y > -9, y, {"outcome": [shift]})


def mean(key, X, Z, D, y, least=-9.0):
    estimate = jnp.where(y.mean() > least, y.mean(), jnp.nan)
    return hj.Estimate(
        {"outcome": estimate[None]}, {"outcome": (y.std(ddof=1) / len(y) ** 0.5)[None]}
    )


def own_study(**changes):
    return {
        "design": {"function": coin, "n": 100},
        "grid": {"shift": [0, 1]},
        "estimators": [mean],
    } | changes


def test_own_design_and_estimator_with_failures_counted(tmp_path):
    estimators = [mean, {"name": "fussy", "function": mean, "least": 0}]
    study = run(own_study(estimators=estimators, replications=2000, level=0.9), tmp_path)
    summary = study.summary().set_index(["estimator", "shift"])
    assert_allclose(summary.coverage["mean"], 0.9, atol=0.02)
    failed = study.statuses.not_converged["shift=0", "fussy"]
    assert failed == 2000 - summary.n_estimates["fussy", 0] == pytest.approx(1000, abs=70)
    loaded = hj.load_study(tmp_path)
    assert loaded.dataset(1, 3, design=coin).equals(study.dataset(1, 3))
    with pytest.raises(hj.DataError, match="design="):
        loaded.dataset(1, 3)


def test_an_edited_function_is_a_different_study(tmp_path):
    run(own_study(replications=5), tmp_path)

    def edited_design(key, n: int, shift: float):
        return coin(key, n, shift + 0.01)

    with pytest.raises(hj.DataError, match="drew other data"):
        run(own_study(design={"function": edited_design, "n": 100}), tmp_path)
    edited = {"name": "mean", "function": lambda key, X, Z, D, y: mean(key, X, Z, D, 2 * y)}
    with pytest.raises(hj.DataError, match="gave other results"):
        run(own_study(estimators=[edited]), tmp_path)


def test_users_text_stays_text(tmp_path):
    name = r"=1+1 <script>$\frac_% & #"
    config = own_study(
        title=name, estimators=[{"name": name, "function": mean, "least": 0}], replications=9
    )
    run(config, tmp_path, report=True)
    assert "<script" not in (tmp_path / "report.html").read_text()
    assert set(pd.read_csv(tmp_path / "summary.csv").estimator) == {f"'{name}"}
    escaped = r"=1+1 \textless{}script\textgreater{}\$\textbackslash{}frac\_\% \& \#"
    assert escaped in (tmp_path / "summary.tex").read_text()


BAD = {
    "'replicatons'. Did you mean 'replications'": {"replicatons": 5},
    "'rh0'. Did you mean 'rho'": {"grid": {"rh0": [0.1]}},
    r"rho must be in \[-1, 1\]; got 1.5": {"grid": {"rho": [0.1, 1.5]}},
    "'rho=0.1' twice": {"grid": {"rho": [0.1, 0.1]}},
    "n is set twice": {"grid": {"n": [100]}},
    "grid.rho must be a list": {"grid": {"rho": 0.1}},
    "limit is 10,000": {"grid": {"rho": [0] * 200, "sigma": [1] * 200}},
    "Did you mean 'twostep'": {"estimators": ["two-step"]},
    "no setting 'search'": {"estimators": [{"method": "ols", "search": "local"}]},
    "name of its own": {"estimators": ["ml", "ml"]},
    "must return heckjax.Estimate": {"estimators": [lambda key, X, Z, D, y: y.mean()]},
    "needs a value for 'shift'": own_study(grid={}),
    "file.py:name": {"design": {"function": "absent.py:draw"}},
    "show names 'outcome:x9'": {"show": ["outcome:x9"], "estimators": ["ols"]},
    "level must be": {"level": 95},
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_config_is_refused_before_any_work(message, tmp_path):
    with pytest.raises(hj.DataError, match=message):
        run(small_study(**BAD[message]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def drawn_with(noise):
    def design(key, rho: float = 0.5):
        z, v = noise(key, rho)
        Z = jnp.column_stack([jnp.ones(40), z])
        return hj.Draw(Z[:, :1], Z, z > 0, v, {"beta": [0.0]})

    return {"design": {"function": design, "rho": 0.5}, "estimators": ["ols"], "replications": 4}


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (lambda key, rho: (jax.random.normal(key, 40), np.random.default_rng().random(40)), "key"),
        (lambda key, rho: np.sqrt(rho) * jax.random.normal(key, (2, 40)), "test_study.py.*numpy"),
        (lambda key, rho: jax.random.normal(key, (2, 40)) if rho > 0 else 0, "jnp.where"),
    ],
)
def test_a_design_that_is_not_plain_jax_is_refused_with_the_reason(noise, message, tmp_path):
    with pytest.raises(hj.DataError, match=message):
        run(drawn_with(noise), tmp_path)


def test_a_design_that_ignores_its_key_or_misnames_its_truth_is_pointed_out(tmp_path):
    config = drawn_with(lambda key, rho: np.random.default_rng(0).normal(size=(2, 40)))
    with pytest.warns(hj.StudyWarning, match="same data"):
        study = run(config, tmp_path)
    assert "need 'outcome' in the design's truth" in study.table()
