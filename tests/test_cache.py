import numpy as np
import pytest

import heckjax as hj
from heckjax import runtime
from heckjax.estimation import estimators
from heckjax.runtime import cache, programs


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Fits as a new process would, and returns how often it has traced."""
    monkeypatch.setenv("HECKJAX_CACHE", str(tmp_path))
    data = (np.ones((9, 1)), np.ones((9, 1)), np.ones((1, 9), bool), np.arange(9.0)[None])
    traces = []
    original = estimators.fit_ols
    monkeypatch.setattr(estimators, "fit_ols", lambda data: traces.append(1) or original(data))
    monkeypatch.setattr(programs, "_entry", programs._entry.__wrapped__)

    def fit():
        assert hj.fit_many(*data, method="ols").params[:, 0] == pytest.approx([4])
        return len(traces)

    return fit


def test_a_program_is_reused_and_a_damaged_one_replaced(fresh, tmp_path):
    assert (fresh(), fresh()) == (1, 1)
    (path,) = (tmp_path / "programs").iterdir()
    assert path.parent.stat().st_mode & 0o777 == 0o700
    path.write_bytes(path.read_bytes()[:-9])
    assert (fresh(), fresh()) == (2, 2)


def test_a_folder_open_to_others_or_unusable_or_off_is_not_used(fresh, tmp_path, monkeypatch):
    fresh()
    (tmp_path / "programs").chmod(0o777)
    assert fresh() == 2
    (tmp_path / "file").touch()
    for count, setting in enumerate([str(tmp_path / "file"), "off"], 3):
        monkeypatch.setenv("HECKJAX_CACHE", setting)
        assert fresh() == count


def test_the_oldest_programs_go_when_it_is_full(fresh, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2 << 20)
    old = cache.folder() / "old"
    old.write_bytes(bytes(2 << 20))
    fresh()
    assert not old.exists()
    assert fresh() == 1


def test_users_code_is_never_stored(fresh, tmp_path):
    assert runtime.run(lambda x: x + 1, (), np.float32(1)) == 2
    assert not list((tmp_path / "programs").iterdir())
