"""Threads, forks, interrupts and the kernel cache."""

import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.datasets import make_classification
from tree_oracle import assert_same_model

import weald
from weald.runtime.pool import count_threads, map_tasks, run_team

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or a terminal")


def python(script, **environment):
    arguments = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(
        arguments, env=os.environ | environment, capture_output=True, text=True, timeout=3000
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_thread_counts_respect_every_limit(many_cores, monkeypatch):
    assert [count_threads(n) for n in (None, -1, -2, -99, 3, 99)] == [8, 8, 7, 1, 3, 8]
    with joblib.parallel_config(n_jobs=3):
        assert count_threads(None) == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [count_threads(n) for n in (None, -1, 5)] == [2, 2, 5]
    with pytest.raises(ValueError, match="n_jobs=0"):
        weald.RandomForestRegressor(n_jobs=0).fit([[0]], [0])


def test_nested_work_runs_on_the_thread_that_starts_it(many_cores):
    def outer(number):
        return set(map_tasks(lambda _: threading.get_ident(), 20, 4)) == {threading.get_ident()}

    assert map_tasks(outer, 6, 2) == [True] * 6


def test_a_team_runs_at_once_and_a_failure_stops_the_rest(many_cores):
    everyone = threading.Barrier(4, timeout=600)

    def work(team, rank):
        everyone.wait()
        if rank == 2:
            raise KeyError("the cause")
        while True:
            team.raise_if_cancelled()
            time.sleep(0.001)

    with pytest.raises(KeyError, match="the cause"):
        run_team(work, 4)
    assert map_tasks(abs, 3, 4) == [0, 1, 2]


def test_fits_from_several_threads_do_not_disturb_each_other():
    X, y = make_classification(3000, random_state=0)
    with ThreadPoolExecutor(4) as users:
        forests = list(
            users.map(lambda _: weald.RandomForestClassifier(20, random_state=0).fit(X, y), range(8))
        )
    for forest in forests[1:]:
        assert_same_model(forest, forests[0])


@needs_posix
def test_fit_fork_and_fit_again():
    python("""
        import multiprocessing, weald
        from sklearn.datasets import make_classification
        X, y = make_classification(3000, random_state=0)
        def fit(_):
            return weald.RandomForestClassifier(30, random_state=0).fit(X, y).predict_proba(X).tobytes()
        first = fit(0)
        with multiprocessing.get_context("fork").Pool(2) as children:
            assert children.map(fit, range(2)) == [first, first] == [fit(0), first]
    """)


@needs_posix
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_ends_a_fit_that_would_take_hours(n_jobs, press_ctrl_c):
    X, y = make_classification(20_000, random_state=0)
    forest = weald.RandomForestClassifier(2, max_leaf_nodes=50, n_jobs=n_jobs).fit(X, y)
    press_ctrl_c(inside="grow_forest")
    with pytest.raises(KeyboardInterrupt):
        forest.set_params(n_estimators=10**6).fit(X, y)
    assert len(forest) == 2
    assert len(forest.set_params(n_estimators=3).fit(X, y)) == 3


def test_a_parallel_grid_search_on_a_cold_cache_is_silent(tmp_path):
    script = """
        import weald
        from sklearn.datasets import load_iris
        from sklearn.model_selection import GridSearchCV
        forest = weald.RandomForestClassifier(5, random_state=0)
        search = GridSearchCV(forest, {"max_depth": [2, 3]}, n_jobs=2, error_score="raise")
        assert search.fit(*load_iris(return_X_y=True)).best_score_ > 0.85
    """
    done = python(script, NUMBA_CACHE_DIR=str(tmp_path))
    assert done.stdout + done.stderr == ""
    assert {path.suffix for path in (tmp_path / "weald").iterdir()} == {".kernel"}


class TestKernelCache:
    """On a copy of the package, with one small kernel."""

    SCRIPT = """
        from weald.grow.bags import Bag, BagPlan, draw_bag
        print(Bag.following(BagPlan(1000, 3, True)).draw(0)[0], "cached" if draw_bag.stats.cache_hits else "compiled")
    """

    @pytest.fixture
    def package(self, tmp_path):
        copy = tmp_path / "weald"
        shutil.copytree(Path(weald.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
        (copy / "__init__.py").write_text("")
        return copy

    def run(self, package, **environment):
        environment |= {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": ""}
        return python(self.SCRIPT, **environment).stdout.rsplit(maxsplit=1)

    def test_damaged_files_and_edits_to_helpers_are_noticed(self, package):
        rows, _ = self.run(package)
        assert self.run(package) == [rows, "cached"]
        for path in package.rglob("*.kernel"):
            path.write_bytes(path.read_bytes()[:500])
        assert self.run(package) == [rows, "compiled"]
        helper = package / "runtime" / "random.py"
        helper.write_text(helper.read_text().replace("word, 31", "word, 3"))
        assert self.run(package)[0] != rows

    def test_no_folder_need_be_writable(self, package):
        # A file in each folder's place stops even root.
        blocked = package / "__pycache__"
        blocked.touch()
        assert self.run(package, XDG_CACHE_HOME=str(blocked), HOME=str(blocked))[1] == "compiled"

    @needs_posix
    def test_compiling_is_announced_once_on_a_terminal(self, package):
        environment = os.environ | {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": ""}
        ours, theirs = os.openpty()
        for _ in range(2):
            subprocess.run(
                [sys.executable, "-c", textwrap.dedent(self.SCRIPT)], env=environment, stderr=theirs
            )
        assert os.read(ours, 4096).count(b"compiling") == 1
        os.close(ours), os.close(theirs)


def test_kernels_stay_within_bounds():
    """The oracle tests again, compiled with every index checked."""
    tests = Path(__file__).parent
    names = "exact_splits", "categories", "hard_inputs", "unsupervised", "random_trees", "random_boosters"
    files = [str(tests / f"test_{name}.py") for name in names]
    done = python(
        f"import pytest; raise SystemExit(pytest.main(['-qx', '-n0', *{files}]))", NUMBA_BOUNDSCHECK="1"
    )
    assert " passed" in done.stdout


def test_another_processor_grows_the_same_model():
    script = """
        import hashlib, weald
        from sklearn.datasets import load_digits
        X, y = load_digits(return_X_y=True)
        forest = weald.RandomForestClassifier(3, criterion="entropy", random_state=0).fit(X, y)
        print(hashlib.sha256(forest.model_.arrays.nodes.tobytes() + forest.predict_proba(X).tobytes()).hexdigest())
    """
    assert python(script, NUMBA_CPU_NAME="generic").stdout == python(script).stdout


@needs_posix
def test_ctrl_c_reaches_into_one_long_node(press_ctrl_c):
    X = np.broadcast_to(np.random.default_rng(0).normal(size=(200_000, 1)), (200_000, 5_000))
    tree = weald.ExtraTreeRegressor(criterion="absolute_error", max_depth=1).fit(X[:9, :2], X[:9, 0])
    press_ctrl_c(inside="grow")
    with pytest.raises(KeyboardInterrupt) as interrupted:
        tree.fit(X, X[:, 0])
    assert "grow" in [frame.name for frame in interrupted.traceback]
