"""A model saved by any release opens, whole, in this one."""

import json

import numpy as np
import pytest
from file_fuzzer import take_apart
from model_zoo import RECIPES, answers, assert_same_answers, examples, fitted, new_rows
from sklearn.base import BaseEstimator
from write_saved_models import N_ROWS, SAVED

import weald
from weald.export import file, layouts, objects
from weald.export.container import read_file

FILES = sorted(SAVED.glob("*/*.weald"))
every_file = pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")


@every_file
@pytest.mark.filterwarnings("error")
def test_it_answers_as_it_did_when_it_was_saved(path):
    found = answers(weald.load(path), new_rows(path.stem, N_ROWS))
    for method, expected in json.loads(path.with_suffix(".json").read_text()).items():
        if found[method].dtype.kind == "f":
            # Exponentials round differently from one processor to the next, and matrix products more so.
            tolerance = 1e-6 if path.stem.startswith("auto") else 1e-12
            np.testing.assert_allclose(found[method], expected, tolerance, tolerance / 100, err_msg=method)
        else:
            assert found[method].tolist() == expected, method


@every_file
@pytest.mark.filterwarnings("ignore:.*OOB scores")
def test_it_fits_again_and_keeps_its_trees_in_a_warm_start(path):
    model, data = weald.load(path), examples(RECIPES[path.stem][1])
    before = (
        model.model_.arrays.nodes.tobytes()
        if hasattr(model, "warm_start") and hasattr(model, "model_")
        else b""
    )
    if hasattr(model, "warm_start"):
        model.set_params(warm_start=True, **{"max_iter" if hasattr(model, "max_iter") else "n_estimators": 5})
    assert answers(model.fit(*data), data[0])
    assert not before or model.model_.arrays.nodes.tobytes().startswith(before)


def outline(model, path):
    """The name and type of all that is stored, without the values."""
    document, tensors = take_apart(model, path)

    def types_in(written):
        if isinstance(written, list):
            return set().union(*map(types_in, written))
        if not isinstance(written, dict):
            return {type(written).__name__}
        ((tag, content),) = written.items()
        if tag == "array":
            return {f"{tensors[content].ndim}d {tensors[content].dtype.kind}"}
        return {f"{tag} of {each}" for each in types_in(content)} or {tag}

    stored = set()
    for entry in document["objects"]:
        assert not entry.keys() & {"extras", "skops"}, f"{entry} has no place in weald.export.layouts"
        if owner := entry.get("estimator", entry.get("record")):
            for name, written in entry.get("state", entry.get("fields")).items():
                stored |= {f"{owner}.{name}: {each}" for each in types_in(written) or ["list"]}
    return stored


@every_file
def test_it_holds_what_a_fit_stores_today(path, tmp_path):
    """If this fails, a class's stored state has changed. Add to `layouts.UPGRADES`: see docs/file-format.md."""
    assert outline(weald.load(path), tmp_path / "old") == outline(fitted(path.stem), tmp_path / "new")


def test_every_class_has_a_layout_and_a_committed_file():
    public = {name: getattr(weald, name) for name in weald.__all__}
    classes = {cls for cls in public.values() if isinstance(cls, type) and issubclass(cls, BaseEstimator)}
    assert classes == {layout.cls for layout in layouts.ESTIMATORS.values()}
    assert classes == {type(recipe[0]) for recipe in RECIPES.values()}
    assert {path.stem for path in SAVED.glob(f"version_{layouts.current_version()}/*.weald")} == set(RECIPES)


def test_every_record_is_in_a_committed_file():
    entries = [entry for path in FILES for entry in read_file(path, 99, mapped=False)[0]["objects"]]
    assert {entry["record"] for entry in entries if "record" in entry} == set(objects._RECORDS)


def test_an_older_file_passes_through_each_upgrade_in_turn(tmp_path, monkeypatch):
    def add_one(document, tensors):
        document["objects"][-1]["state"]["seed_"] += 1

    def double(document, tensors):
        document["objects"][-1]["state"]["seed_"] *= 2

    model, upgrades = fitted("histogram_binary"), list(layouts.UPGRADES)
    for module in (file, layouts):
        monkeypatch.setattr(module, "UPGRADES", upgrades)
    for name, upgrade in {"first": add_one, "second": double}.items():
        weald.save(model, tmp_path / name)
        upgrades.append(upgrade)
    assert weald.load(tmp_path / "first").seed_ == 2 * (model.seed_ + 1)
    assert weald.load(tmp_path / "second").seed_ == 2 * model.seed_
    assert_same_answers(model, weald.load(tmp_path / "first"), new_rows("histogram_binary"))
