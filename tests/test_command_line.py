"""weald fit, predict, evaluate and warm-up."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from command_line import QUICK, customers, predictions, printed, refusal, run, write
from pyarrow import parquet
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import weald
from weald import compiling
from weald.cli import fit, splits
from weald.cli.families import FAMILIES
from weald.estimators.boosting import histogram

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
FIT = ("fit", "train.csv", "--target", "churn")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "train.csv", customers())
    return tmp_path


@pytest.fixture
def model():
    printed(*FIT, *QUICK, "--out", "model.weald")
    return "model.weald"


@pytest.fixture
def fits(monkeypatch):
    """The estimator, table and keywords of every fit of an auto ensemble, which is kept short."""
    calls, real = [], weald.AutoEnsembleClassifier.fit

    def spy(self, X, y, **keywords):
        calls.append((self.get_params(), X, keywords))
        return real(self.set_params(max_members=1), X, y, **keywords)

    monkeypatch.setattr(weald.AutoEnsembleClassifier, "fit", spy)
    return calls


def figure(name, text):
    return float(re.search(rf"{name}: (\S+)", text)[1])


def test_fit_prints_accuracy_confusion_matrix_and_time():
    text = printed("fit", PENGUINS, "--target", "species", "--model", "random-forest")
    matrix = np.array([line.split()[1:] for line in text.splitlines()[-3:]], int)
    assert "Task: classification" in text and re.search(r"on 275 rows in [\d.]+ s", text)
    assert matrix.sum() == 69 and figure("Accuracy", text) == round(matrix.trace() / 69, 4) > 0.9


def test_auto_is_the_default_and_both_fits_share_the_time_limit(fits, folder):
    printed(*FIT, "--time-limit", 10, "--out", "model.weald", "--report", "report.html")
    (first, learnt, _), (second, every, _) = fits
    assert (len(learnt), len(every)) == (64, 80)
    assert first["time_limit"] == 4 and second["time_limit"] < 10
    assert isinstance(weald.load("model.weald"), weald.AutoEnsembleClassifier)
    assert "on 16 held-out rows" in (folder / "report.html").read_text("utf-8")
    assert len(predictions("model.weald", "train.csv")) == 80


def test_ctrl_c_saves_the_best_model_so_far(monkeypatch):
    calls = []

    def interrupted(estimator, *examples):
        calls.append(splits.fit_within_ties(estimator.set_params(max_members=1), *examples))
        estimator.stop_reason_ = "interrupted"
        return estimator

    monkeypatch.setattr(fit, "fit_within_ties", interrupted)
    assert "Interrupted" in run(*FIT, "--out", "model.weald").err
    assert len(calls) == 1 and weald.load("model.weald").stop_reason_ == "interrupted"


@pytest.mark.parametrize("gain", [-1, 1, None])
def test_ctrl_c_in_the_second_fit_saves_the_better_model(monkeypatch, gain):
    models = []

    def second_is_interrupted(estimator, *examples):
        if models and gain is None:
            raise KeyboardInterrupt
        models.append(splits.fit_within_ties(estimator.set_params(max_members=1), *examples))
        if len(models) == 2:
            estimator.stop_reason_, estimator.oof_score_ = "interrupted", models[0].oof_score_ + gain
        return estimator

    monkeypatch.setattr(fit, "fit_within_ties", second_is_interrupted)
    outcome = run(*FIT, "--out", "model.weald")
    assert outcome.status == 0 and ("the scored model is saved" in outcome.err) == (gain != 1)
    assert len(weald.load("model.weald").oof_predictions_) == (80 if gain == 1 else 64)


def test_a_member_can_be_dropped():
    printed(*FIT, "--model", "voting", "--set", "forest=drop", "--holdout", 0, "--out", "m.weald")
    assert len(weald.load("m.weald").estimators_) == 2


def test_time_can_be_numbers_with_zeros_in_front(folder):
    write(folder / "t.csv", {"week": [f"{week:02}" for week in range(50)], "y": [0, 1] * 25})
    command = ("fit", "t.csv", "--target", "y", *QUICK, "--time", "week")
    assert "--numbers" in refusal(*command)
    assert "10 held-out rows, the latest" in printed(*command, "--numbers", "week")


def test_unusual_parquet_types_work_or_are_named(folder):
    columns = {"x": np.arange(20, dtype=np.float16), "key": [b"\xff"] * 20, "tags": [[1]] * 20}
    parquet.write_table(pa.table(columns | {"y": [0, 1] * 10}), "t.parquet")
    printed("fit", "t.parquet", "--target", "y", *QUICK, "--time", "x", "--drop", "key,tags", "--out", "m")
    for name in ("key", "tags"):
        assert f"CSV cannot hold column {name!r}" in refusal("predict", "m", "t.parquet", "--keep", name)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "auto"])
@pytest.mark.parametrize("target", ["churn", "amount"])
def test_every_family_fits_saves_and_predicts(family, target):
    ties = ("--time", "signup") if target == "churn" else ("--group", "signup")
    printed("fit", "train.csv", "--target", target, "--model", family, "--out", "model.weald", *ties)
    assert type(weald.load("model.weald")).__name__.startswith(FAMILIES[family])
    assert len([row[target] for row in predictions("model.weald", "train.csv")]) == 80


def test_settings_and_dropped_columns_reach_the_model():
    settings = ("--set", "max_features=sqrt", "--set", "bootstrap=false", "--set", "class_weight={'no': 2}")
    printed(
        *FIT, *QUICK, *settings, "--drop", "zip,City", "--drop", "active", "--seed", 7, "--out", "m.weald"
    )
    forest = weald.load("m.weald")
    assert (forest.n_estimators, forest.bootstrap, forest.random_state) == (8, False, 7)
    assert forest.class_weight == {"no": 2} and list(forest.feature_names_in_) == ["signup", "amount"]


@pytest.mark.parametrize(
    ("values", "options", "task", "first"),
    [
        (["a", "b"], (), "classification", "a"),
        (["0.0", "1.0"], (), "classification", "0"),
        (["TRUE", "false"], (), "classification", "true"),
        (["01", "02", "10"], (), "classification", "01"),
        (range(20), (), "regression", "0"),
        (range(20), ("--task", "classification"), "classification", "0"),
        ([0.5, 1.5], (), "regression", "0.5"),
        (["0.50", "1.50"], ("--task", "classification"), "classification", "0.50"),
        ([1, 2, 3], ("--task", "regression"), "regression", "1"),
    ],
)
def test_the_task_follows_the_target(folder, values, options, task, first):
    write(folder / "t.csv", {"x": list(range(len(values))) * 10, "y": list(values) * 10})
    text = printed("fit", "t.csv", "--target", "y", "--model", "decision-tree", "--out", "m.weald", *options)
    assert f"Task: {task}" in text and predictions("m.weald", "t.csv")[0]["y"] == first
    assert (
        figure("Accuracy" if task == "classification" else "R²", printed("evaluate", "m.weald", "t.csv")) == 1
    )


@pytest.mark.parametrize("options", [QUICK, ("--set", "max_members=2")])
def test_the_score_on_random_labels_is_chance(folder, options):
    random = np.random.default_rng(0)
    write(
        folder / "t.csv", {name: random.random(1000) for name in "abc"} | {"y": random.integers(2, size=1000)}
    )
    assert (
        0.4 < figure("Accuracy", printed("fit", "t.csv", "--target", "y", "--out", "m.weald", *options)) < 0.6
    )


@pytest.mark.parametrize("option", ["--group", "--time"])
def test_rows_that_resemble_each_other_do_not_flatter_the_score(folder, option):
    random = np.random.default_rng(0)
    visit = random.permutation(np.repeat(np.arange(400), 5))
    write(
        folder / "t.csv",
        {"visit": visit, "x": random.random(400)[visit], "y": random.integers(2, size=400)[visit]},
    )
    command = ("fit", "t.csv", "--target", "y", "--model", "decision-tree")
    assert figure("Accuracy", printed(*command)) > 0.95
    assert figure("Accuracy", printed(*command, option, "visit")) < 0.65


def test_inner_folds_keep_time_in_order_and_groups_whole(fits, folder):
    day = np.random.default_rng(0).permutation(np.repeat(np.arange(50), 4))
    write(folder / "t.csv", {"day": day, "shop": day // 3, "y": day % 2})
    printed("fit", "t.csv", "--target", "y", "--time", "day", "--group", "shop", "--out", "m.weald")
    assert [len(X) for _, X, _ in fits] == [160, 200] and max(fits[0][1]["day"].to_pylist()) == 39
    for parameters, X, keywords in fits:
        days = X["day"].to_numpy()
        assert X.column_names == ["day"] and len(set(keywords["groups"])) == len(set(days // 3))
        for train, test in parameters["cv"]:
            assert days[train].max() // 3 < days[test].min() // 3


@pytest.mark.parametrize("family", ["hist-gradient-boosting", "voting", "stacking"])
def test_early_stopping_keeps_groups_whole(monkeypatch, family):
    given, real = [], histogram.hold_out
    monkeypatch.setattr(
        histogram, "hold_out", lambda *rest, **how: given.append(how["groups"]) or real(*rest, **how)
    )
    setting = "boosting__" * (family != "hist-gradient-boosting") + "early_stopping=true"
    printed(*FIT, "--model", family, "--set", setting, "--group", "signup")
    assert given and all(groups is not None for groups in given)


def test_predict_matches_columns_by_name_and_keeps_others_as_they_were(model, folder):
    table = customers()
    ids = ["007", "1.50", "12345678901234567890", ' a,"b" '] * 20
    write(folder / "new.csv", {"id": ids} | {name.upper(): table[name] for name in reversed(table)})
    rows = predictions(model, "new.csv", "--keep", "id,zip")
    X = pa.table(table).drop_columns("churn")
    assert list(rows[0]) == ["id", "ZIP", "churn", "churn_no", "churn_yes"]
    assert [row["id"] for row in rows] == ids and [row["ZIP"] for row in rows] == table["zip"]
    assert [row["churn"] for row in rows] == weald.load(model).predict(X).tolist()
    assert [float(row["churn_yes"]) for row in rows] == weald.load(model).predict_proba(X)[:, 1].tolist()


def test_one_row_is_read_with_the_types_of_the_fit(model, folder):
    table = customers()
    row = table["zip"].index("20095")
    write(folder / "new.csv", {name: cells[row : row + 1] for name, cells in table.items()})
    assert predictions(model, "new.csv") == [predictions(model, "train.csv")[row]]


def test_text_is_no_formula_in_csv_and_is_exact_in_parquet(folder):
    texts = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =1", "-7.5", "a=b", "\tx"]
    write(folder / "t.csv", {"=note": texts * 2, "x": [0, 1] * 8, "y": ["=a", "b"] * 8})
    printed(
        "fit", "t.csv", "--target", "y", "--drop", "=note", "--model", "decision-tree", "--out", "m.weald"
    )
    for out in ("p.tsv", "p.parquet"):
        printed("predict", "m.weald", "t.csv", "--keep", "=note", "--out", out)
    written = pd.read_csv("p.tsv", sep="\t")
    assert written["'=note"][:8].tolist() == [
        text if text in ("-7.5", "a=b") else f"'{text}" for text in texts
    ]
    assert written["y"][0] == "'=a" and parquet.read_table("p.parquet")["=note"].to_pylist() == texts * 2


def test_evaluate_agrees_with_python_and_counts_new_classes_as_wrong(model, folder):
    table = customers(200)
    table["churn"][:20] = ["maybe"] * 20
    outcome = run("evaluate", model, write(folder / "test.csv", table), "--report", "report.html")
    predicted = weald.load(model).predict(pa.table(table).drop_columns("churn"))
    assert figure("Accuracy", outcome.out) == pytest.approx(np.mean(predicted == table["churn"]))
    assert "'maybe'" in outcome.err and "200 held-out rows" in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize("kind", ["forest", "vote", "pipeline"])
def test_models_saved_from_python_predict_as_they_do_there(folder, kind):
    X = pd.DataFrame(customers()).astype({"signup": "datetime64[s]"})
    X["grade"], y = pd.Categorical(np.arange(80) % 3), X.pop("churn")
    forest = weald.RandomForestClassifier(8, random_state=0)
    encoder = make_column_transformer((OneHotEncoder(), ["city", "zip"]), (StandardScaler(), ["amount"]))
    fitted = {
        "forest": forest,
        "vote": weald.VotingClassifier([("a", forest), ("b", weald.ExtraTreesClassifier(4))], voting="soft"),
        "pipeline": make_pipeline(encoder, LogisticRegression()),
    }[kind].fit(X, y)
    weald.save(fitted, "m.weald")
    X.assign(churn=y).to_csv("new.csv")
    chances = [float(row["prediction_yes"]) for row in predictions("m.weald", "new.csv")]
    assert chances == pytest.approx(fitted.predict_proba(X)[:, 1])
    assert "--target" in refusal("evaluate", "m.weald", "new.csv")
    text = printed("evaluate", "m.weald", "new.csv", "--target", "churn")
    assert figure("Accuracy", text) == pytest.approx(fitted.score(X, y))


def test_a_model_fitted_on_an_array_reads_by_position(folder):
    X = np.random.default_rng(0).random((30, 2))
    forest = weald.RandomForestRegressor(4).fit(X, X)
    weald.save(forest, "m.weald", notes={"by": "a test"})
    write(folder / "new.csv", {"id": range(30), "a": X[:, 0], "b": X[:, 1]})
    rows = predictions("m.weald", "new.csv", "--keep", "id")
    assert [float(row["prediction_1"]) for row in rows] == forest.predict(X)[:, 1].tolist()
    assert "by position" in refusal("predict", "m.weald", "new.csv")
    assert weald.load_notes("m.weald") == {"by": "a test"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("fit train.csv --target chrun", "Did you mean 'churn'?"),
        ("fit train.csv --target Paris", "no column 'Paris'"),
        ("fit train.csv", "--target"),
        ("fit absent.csv --target churn", "does not exist"),
        ("fit train.csv --target churn --modle x", "--model"),
        ("fit train.csv --target churn --drop amout", "Did you mean 'amount'?"),
        ("fit train.csv --target churn --group churn", "is the target"),
        ("fit train.csv --target churn --time city", "--time needs dates or numbers"),
        ("fit train.csv --target churn --time signup --group city", "no split keeps both"),
        ("fit train.csv --target churn --task regression", "Expected numbers in column 'churn'"),
        ("fit train.csv --target churn --model bagging --time-limit 5", "--time-limit is for --model auto"),
        ("fit train.csv --target churn --model bagging --set n_estimator=5", "'n_estimators'?"),
        ("fit train.csv --target churn --model bagging --set n_estimators=many", "'many'"),
        ("fit train.csv --target churn --set time_limit=long --out m", "'long'"),
        ("fit train.csv --target churn --model voting --set forest=3", "'forest'"),
        (
            "fit train.csv --target churn --model gradient-boosting --set n_iter_no_change=3 --time signup",
            "at random",
        ),
        ("fit train.csv --target churn --holdout 0", "--holdout 0"),
        ("fit train.csv --target churn --out absent/m.weald", "folder that does not exist"),
        ("fit train.csv --target churn --out ./train.csv", "would overwrite the input"),
        ("fit train.csv --target churn --report link.csv", "would overwrite the input"),
        ("fit train.csv --target churn --out a --report a", "would overwrite --out"),
        ("predict model.weald train.csv --out model.weald", "would overwrite the input"),
        ("predict model.weald train.csv --out p.xlsx", ".parquet"),
        ("predict model.weald train.csv --keep churn --out p.csv", "--target NAME"),
        ("predict model.weald train.csv --numbers zip", "reads column 'zip'"),
        ("predict train.csv model.weald", "not a weald model file"),
        ("evaluate model.weald train.csv --target city", "the model predicts 'no', 'yes'"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_no_file(model, folder, arguments, words):
    os.link("train.csv", "link.csv")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert words in refusal(*arguments.split())
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_warm_up_compiles_every_kernel(monkeypatch):
    compiled = []
    monkeypatch.setattr(compiling, "address_of", compiled.append)
    assert "compiled" in printed("warm-up") and compiled == list(compiling.all_kernels())


def test_help_imports_no_heavy_library():
    script = "import sys, weald.cli; weald.cli.main(['fit', '--help']); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "--target" in words and {"numpy", "numba", "sklearn", "duckdb", "pyarrow"}.isdisjoint(words)
