"""A saved model comes back whole."""

import contextlib
import errno
import os
import pickle
import signal
import subprocess
import sys
from datetime import date

import joblib
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import sklearn
from model_zoo import RECIPES, assert_same_answers, examples, fit, fitted, new_rows, own, pair
from sklearn import ensemble
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, RepeatedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import weald
from weald.export import container
from weald.export.container import read_file
from weald.runtime.files import replacing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.weald"


def reloaded(model, path, **options):
    weald.save(model, path)
    return weald.load(path, **options)


def entries(path):
    return read_file(path, 1, mapped=False)[0]["objects"]


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", RECIPES)
def test_a_loaded_model_answers_bit_for_bit_the_same(name, mmap, path):
    model = fitted(name)
    loaded = reloaded(model, path, mmap=mmap)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert_same_answers(model, loaded, new_rows(name))
    weald.save(loaded, again := path.with_name("again"))
    assert again.read_bytes() == path.read_bytes()


@pytest.mark.parametrize("name", RECIPES)
def test_a_loaded_model_fits_again_as_the_original_does(name, path):
    model, data = fit(name), examples(RECIPES[name][1])
    loaded = reloaded(model, path, mmap=True)
    settings = model.get_params(deep=False)
    if "warm_start" in settings:
        more = {"warm_start": True, "n_estimators" if "n_estimators" in settings else "max_iter": 40}
        model.set_params(**more)
        loaded.set_params(**more)
    assert_same_answers(model.fit(*data), loaded.fit(*data), new_rows(name))


@pytest.mark.parametrize("name", ["forest_classifier", "histogram_regressor", "bagging_classifier"])
def test_a_mapped_model_is_explained_as_the_original_is(name, path):
    X, loaded = new_rows(name), reloaded(fitted(name), path, mmap=True)
    np.testing.assert_array_equal(
        weald.shap_values(loaded, X).values, weald.shap_values(fitted(name), X).values
    )


def test_a_loaded_tree_has_the_same_statistics(path):
    tree, loaded = fitted("forest_classifier")[1].tree_, reloaded(fitted("forest_classifier"), path)[1].tree_
    for name in ("value", "impurity", "weighted_n_node_samples", "n_node_samples", "threshold"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(tree, name), strict=True)


def test_mapped_trees_lie_in_the_file_and_outlast_its_replacement(path):
    model = own("RandomForestRegressor", max_depth=None, n_estimators=30).fit(*examples("frame number"))
    loaded = reloaded(model, path, mmap=True)
    assert not loaded.model_.arrays.nodes.flags.writeable
    assert not loaded.model_.arrays.nodes.flags.owndata
    weald.save(fitted("tree_regressor"), path)
    assert_same_answers(model, loaded, new_rows("tree_regressor"))


def test_safetensors_reads_the_file(path):
    weald.save(model := fitted("forest_regressor"), path)
    stored = [tensor.tobytes() for tensor in safetensors.numpy.load_file(path).values()]
    assert model.model_.arrays.nodes.tobytes() in stored


def test_a_description_too_long_for_the_header_moves_out_of_it(path, monkeypatch):
    monkeypatch.setattr(container, "_LONGEST_DOCUMENT", 100)
    assert_same_answers(fitted("hard_vote"), reloaded(fitted("hard_vote"), path), new_rows("hard_vote"))
    assert "objects" in safetensors.numpy.load_file(path)


@pytest.mark.parametrize(("kind", "n_classes"), [("Classifier", 2), ("Classifier", 30), ("Regressor", 0)])
def test_a_forest_takes_a_quarter_of_scikit_learns_pickle_however_it_is_stored(kind, n_classes, path):
    X = np.random.default_rng(0).normal(size=(4000, 5))
    y = (
        np.digitize(X[:, 0] * X[:, 1] + X[::-1, 2], np.linspace(-2, 2, n_classes + 1)[1:-1])
        if n_classes
        else X[:, 0]
    )
    theirs = getattr(ensemble, f"RandomForest{kind}")(10, random_state=0).fit(X, y)
    model = getattr(weald, f"RandomForest{kind}")(10, random_state=0).fit(X, y)
    weald.save(model, path)
    joblib.dump(model, dumped := path.with_name("dumped"))
    assert max(path.stat().st_size, dumped.stat().st_size) < len(pickle.dumps(theirs)) / 4
    assert len(pickle.dumps(model)) < path.stat().st_size * 1.01
    assert_same_answers(model, pickle.loads(pickle.dumps(model)), X[:50])
    assert_same_answers(model, joblib.load(dumped, mmap_mode="r"), X[:50])


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([2**63 + 1, 3], np.uint64),
        np.array([-1, 3], np.float32),
        np.array(["crc32:12345678", '\ud800"\0x']),
        np.array(["é", "中"], object),
        np.array([b"a", b"\xff"]),
        np.array(["2020-01-01", "2021-05-05"], "M8[D]"),
        np.array([date(2020, 1, 1), date(2021, 5, 5)]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(labels, path):
    X = examples("matrix flag")[0]
    model = own("DecisionTreeClassifier").fit(X, labels[np.arange(len(X)) % 2])
    assert_same_answers(model, reloaded(model, path), X)


DAYS = pd.to_datetime(["2020-01-01", "2021-07-01"])


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut([1.0, 5.0], 2),
        pd.cut(DAYS, 2),
        DAYS.to_period("M"),
        DAYS.tz_localize("Europe/Paris"),
        DAYS.as_unit("ns").tz_localize("+05:30") + pd.Timedelta(1),
        DAYS - DAYS[0],
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_pandas_own_values_come_back_as_labels_without_trust(labels, path):
    X = examples("matrix flag")[0]
    y = pd.Series(labels[np.arange(len(X)) % 2])
    model = own("RandomForestClassifier", warm_start=True).fit(X, y)
    loaded = reloaded(model, path)
    assert repr(loaded.classes_) == repr(model.classes_)
    assert_same_answers(*(each.set_params(n_estimators=5).fit(X, y) for each in (model, loaded)), X)


def test_a_boosters_tree_saves_by_itself(path):
    tree = fitted("classic_classifier")[1, 2]
    assert_same_answers(tree, reloaded(tree, path), new_rows("classic_classifier"))


@pytest.mark.parametrize("name", ["GradientBoostingClassifier", "HistGradientBoostingClassifier"])
def test_a_booster_that_takes_no_steps_saves(name, path):
    X, y = examples("frame label")
    model = own(name, learning_rate=0).fit(X, y)
    assert_same_answers(model, reloaded(model, path), X)


@pytest.mark.parametrize("note", [np.int64(1), [np.nan]])
def test_a_note_that_json_cannot_hold_is_named(note, path):
    with pytest.raises((TypeError, ValueError), match=r"notes\['score'\] cannot be saved"):
        weald.save(fitted("tree_regressor"), path, notes={"fine": 1, "score": note})
    assert not path.exists()


def test_columns_of_every_kind_are_read_as_before(path):
    X = pd.DataFrame(
        {
            "day": pd.date_range("2020-01-01", periods=40, tz="Asia/Seoul"),
            "odd": pd.Categorical([np.inf, 0.1, -3, np.nan] * 10),
            "huge": pd.Categorical([2**62 + 1, 2**62] * 20),
            "flag": pd.Categorical([True, False] * 20),
            "empty": pd.Categorical([None] * 40),
            "id": [f"row {row}" for row in range(40)],
        }
    )
    model = own("ExtraTreesRegressor").fit(X, np.arange(40) % 7)
    loaded = reloaded(model, path)
    assert repr(loaded.schema_) == repr(model.schema_)
    assert_same_answers(model, loaded, X)


@pytest.mark.parametrize("y", [np.zeros(150), np.zeros((150, 3)), np.eye(150, 3), np.arange(150) * 1e150])
def test_odd_targets_save(y, path):
    X = examples("frame flag")[0]
    model = own("RandomForestRegressor").fit(X, y)
    assert_same_answers(model, reloaded(model, path), X)


def test_parameters_from_other_libraries_need_no_trust(path):
    X, y = examples("frame number")
    booster = own("HistGradientBoostingRegressor", categorical_features=X.columns[2:], max_iter=np.int32(2))
    stack = own(
        "StackingRegressor", [("booster", booster), ("no", "drop")], cv=RepeatedKFold(n_splits=2, n_repeats=1)
    )
    loaded = reloaded(stack.fit(X, y), path)
    assert not any("skops" in entry for entry in entries(path))
    assert repr(loaded.cv) == repr(stack.cv)
    assert list(loaded.estimators_[0].categorical_features) == ["town", "색"]


def test_a_function_is_saved_by_name_and_asked_for_again(path):
    def squared(y, scores):
        return scores - y, np.ones_like(y)

    X, y = examples("frame number")
    model = own("HistGradientBoostingRegressor", loss=squared, warm_start=True).fit(X, y)
    loaded = reloaded(model, path)
    assert_same_answers(model, loaded, X)
    with pytest.raises(ValueError, match=r"loss=.*squared was saved by name only.*set_params\(loss="):
        loaded.set_params(max_iter=6).fit(X, y)
    assert_same_answers(model, reloaded(loaded, path), X)
    assert_same_answers(model.set_params(max_iter=6).fit(X, y), loaded.set_params(loss=squared).fit(X, y), X)


def test_settings_and_attributes_of_the_user_are_kept(path):
    X, y = examples("matrix flag")
    with sklearn.config_context(enable_metadata_routing=True):
        members = [(name, each.set_fit_request(sample_weight="w")) for name, each in pair("Classifier")]
        members.append(("bayes", GaussianNB().set_fit_request(sample_weight=False)))
        vote = own("VotingClassifier", members, voting="soft").set_output(transform="pandas")
        vote.fit(X, y, w=np.arange(150.0)).owner = {"team": "risk"}
        loaded = reloaded(vote, path)
        assert loaded.owner == {"team": "risk"}
        assert isinstance(loaded.transform(X), pd.DataFrame)
        assert_same_answers(vote, clone(loaded).fit(X, y, w=np.arange(150.0)), X)


def forest():
    return own("RandomForestClassifier")


def frozen():
    return FrozenEstimator(forest().fit(*examples("matrix label")))


WRAPPERS = {
    "pipeline": lambda: make_pipeline(StandardScaler(), FunctionTransformer(np.tanh), forest()),
    "embedding": lambda: make_pipeline(
        make_column_transformer(
            (own("RandomTreesEmbedding", sparse_output=False), [0]), (OneHotEncoder(sparse_output=False), [1])
        ),
        SVC(),
    ),
    **{
        method: lambda method=method: CalibratedClassifierCV(forest(), method=method, cv=2)
        for method in ("sigmoid", "isotonic", "temperature")
    },
    "frozen": frozen,
    "calibrated frozen": lambda: CalibratedClassifierCV(frozen()),
    "one against the rest": lambda: OneVsRestClassifier(forest()),
    "mixed vote": lambda: own(
        "VotingClassifier",
        [("a", frozen()), ("b", GaussianNB()), ("c", make_pipeline(StandardScaler(), forest()))],
    ),
    "mixed stack": lambda: own(
        "StackingClassifier",
        [("a", forest()), ("b", SVC())],
        LogisticRegression(tol=0.01, max_iter=999),
        cv=2,
    ),
    "their vote": lambda: ensemble.VotingClassifier([("a", forest()), ("b", GaussianNB())], voting="soft"),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_models_inside_other_libraries_wrappers_are_stored_as_arrays(name, path):
    X, y = examples("matrix label")
    model = WRAPPERS[name]().fit(X, y)
    said = {
        method: getattr(model, method)(X) for method in ("predict", "predict_proba") if hasattr(model, method)
    }
    loaded = reloaded(model, path, mmap=True)
    for method, expected in said.items():
        np.testing.assert_array_equal(getattr(loaded, method)(X), expected)
    assert any(entry.get("record") == "Trees" for entry in entries(path))
    assert b"weald." not in path.read_bytes()


def test_a_pipeline_that_picks_a_frames_columns_needs_no_trust(path):
    X, y = examples("frame label")
    numbers = make_column_transformer(
        (SimpleImputer(), X.select_dtypes("number").columns), remainder="passthrough"
    )
    model = make_pipeline(numbers, forest()).set_output(transform="pandas").fit(X, y)
    loaded = reloaded(model, path)
    assert_same_answers(model, loaded, X)
    pd.testing.assert_index_equal(loaded[0].transformers[0][2], X.columns[:2])


def test_searches_and_target_wrappers_save(path):
    X, y = examples("matrix number")
    choices = {"last": [own("ExtraTreesRegressor"), Ridge()]}
    search = GridSearchCV(Pipeline([("last", Ridge())]), choices, cv=2).fit(X, y)
    loaded = reloaded(search, path)
    assert_same_answers(search, loaded, X)
    assert type(loaded.cv_results_["param_last"][0]) is weald.ExtraTreesRegressor
    logged = TransformedTargetRegressor(own("ExtraTreesRegressor"), func=np.log, inverse_func=np.exp).fit(
        X, y
    )
    assert_same_answers(logged, reloaded(logged, path), X)
    cautious = FixedThresholdClassifier(forest(), threshold=0.9).fit(X, y > 4)
    assert_same_answers(cautious, reloaded(cautious, path), X)


def test_a_model_held_twice_is_stored_once(path):
    X, y = examples("matrix label")
    loaded = reloaded(own("StackingClassifier", [("a", forest().fit(X, y))], cv="prefit").fit(X, y), path)
    assert loaded.estimators[0][1] is loaded.estimators_[0]


class Mean(RegressorMixin, BaseEstimator):
    n_loaded = 0

    def fit(self, X, y):
        self.mean_ = float(np.mean(y))
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)

    def __setstate__(self, state):
        Mean.n_loaded += 1
        vars(self).update(state)


class Doubling(weald.RandomForestRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


def test_untrusted_types_are_refused_by_name_before_any_of_their_code_runs(path):
    X, y = examples("matrix number")
    model = own("VotingRegressor", [("mean", Mean()), ("double", Doubling(3))]).fit(X, y)
    weald.save(model, path)
    n_loaded = Mean.n_loaded
    for trusted in (None, [Mean]):
        with pytest.raises(weald.UntrustedTypesError, match=r"test_saving\.Doubling") as refusal:
            weald.load(path, trusted=trusted)
    assert Mean.n_loaded == n_loaded
    assert refusal.value.types == ["test_saving.Doubling", "test_saving.Mean"]
    for trusted in (refusal.value.types, [Mean, Doubling]):
        assert_same_answers(model, weald.load(path, trusted=trusted), X)
    with pytest.raises(TypeError, match="trusted must be a list"):
        weald.load(path, trusted=True)


def test_what_skops_distrusts_in_scikit_learn_is_refused_too(path):
    weald.save(own("BaggingClassifier", KNeighborsClassifier()).fit(*examples("matrix flag")), path)
    with pytest.raises(weald.UntrustedTypesError, match="KDTree"):
        weald.load(path)


def test_a_member_from_another_version_of_its_library_is_reported(path, monkeypatch):
    weald.save(own("BaggingClassifier", GaussianNB()).fit(*examples("matrix flag")), path)
    weald.save(fitted("stack_classifier"), without := path.with_name("without"))
    saved = sklearn.__version__
    monkeypatch.setattr(sklearn, "__version__", "7.0")
    with pytest.warns(weald.LibraryVersionWarning, match=f"sklearn {saved}, but 7.0") as caught:
        weald.load(path)
        weald.load(without)
    assert len(caught) == 1


def test_a_member_whose_library_is_gone_is_named(path, monkeypatch):
    weald.save(own("BaggingRegressor", Mean()).fit(*examples("matrix number")), path)
    monkeypatch.setitem(sys.modules, "test_saving", None)
    with pytest.raises(weald.ModelFileError, match=r"not installed.*test_saving"):
        weald.load(path, trusted=[Mean])


def test_what_could_not_be_loaded_is_not_saved(path):
    with pytest.raises(NotFittedError):
        weald.save(forest(), path)
    with pytest.raises(TypeError, match="estimator and then a path"):
        weald.save(path, forest())
    with pytest.raises(TypeError, match=r"FunctionTransformer.*lambda"):
        weald.save(
            make_pipeline(FunctionTransformer(lambda X: X), forest()).fit(*examples("matrix flag")), path
        )
    with pytest.raises(FileNotFoundError, match=r"nowhere.model"):
        weald.save(fitted("tree_regressor"), path.parent / "nowhere" / "model")
    with pytest.raises(OSError, match="folder"):
        weald.save(fitted("tree_regressor"), path.parent)
    assert not list(path.parent.iterdir())


def test_saving_keeps_permissions_and_links(path):
    weald.save(fitted("tree_regressor"), path)
    (ordinary := path.with_name("ordinary")).touch()
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("current")).symlink_to(path)
    weald.save(fitted("hard_vote"), link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert isinstance(weald.load(path), weald.VotingClassifier)


@pytest.mark.skipif(sys.platform == "win32", reason="needs owners and groups")
def test_a_file_keeps_its_owner_and_group_and_its_draft_is_private(path):
    path.touch()
    with contextlib.suppress(PermissionError):
        os.chown(path, -1, max(os.getgroups(), default=os.getgid()))
        os.chown(path, 1234, 5678)
    before = path.stat()
    with replacing(path) as draft:
        assert draft.stat().st_mode & 0o077 == 0
    weald.save(fitted("tree_regressor"), path)
    after = path.stat()
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, before.st_mode)


def test_a_disk_that_fails_late_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        weald.save(fitted("hard_vote"), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


OUT_OF_ROOM = """
import os, resource, signal, sys, weald
model = weald.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try:
    weald.save(model, sys.argv[1])
except OSError:
    print(os.listdir(os.path.dirname(sys.argv[1])), flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
weald.save(model, sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_or_a_kill_in_mid_write_leaves_the_old_file(path):
    weald.save(fitted("hard_vote"), path)
    before = path.read_bytes()
    child = subprocess.run([sys.executable, "-c", OUT_OF_ROOM, path], capture_output=True, text=True)
    assert child.stdout == "['model.weald']\n", child.stderr
    assert child.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before
