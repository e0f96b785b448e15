"""Trees and forests stand in for scikit-learn's classes of the same name."""

import inspect
import pickle

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from contract import excused_if
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import weald

TREES = ["DecisionTreeClassifier", "DecisionTreeRegressor", "ExtraTreeClassifier", "ExtraTreeRegressor"]
FORESTS = ["RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"]
ENSEMBLES = [*FORESTS, "IsolationForest", "RandomTreesEmbedding"]
NAMES = TREES + ENSEMBLES


def small(name, library=weald):
    return getattr(library, name)(**({"n_estimators": 5} if name in ENSEMBLES else {}))


def their_module(name):
    return sklearn.tree if name in TREES else sklearn.ensemble


@parametrize_with_checks(
    [small(name) for name in NAMES],
    expected_failed_checks=excused_if(lambda each: type(each).__name__.startswith(("Random", "Isolation"))),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_column_names_are_checked(name):
    check_dataframe_column_names_consistency(name, small(name))


@pytest.mark.parametrize("name", NAMES)
def test_parameters_have_the_same_defaults(name):
    ours = inspect.signature(getattr(weald, name)).parameters
    for parameter in inspect.signature(getattr(their_module(name), name)).parameters.values():
        default = "from_dtype" if parameter.name == "categorical_features" else parameter.default
        assert (repr(ours[parameter.name].default), ours[parameter.name].kind) == (
            repr(default),
            parameter.kind,
        )
        assert f"\n{parameter.name} : " in getattr(weald, name).__doc__


@pytest.mark.parametrize("name", NAMES)
def test_methods_and_fitted_attributes_are_all_there(name):
    X, y = load_wine(return_X_y=True, as_frame=True)
    ours, theirs = small(name).fit(X, y), small(name, their_module(name)).fit(X, y)
    for attribute in (each for each in dir(theirs) if not each.startswith("_") and hasattr(theirs, each)):
        if inspect.ismethod(method := getattr(theirs, attribute)):
            own = inspect.signature(getattr(ours, attribute)).parameters
            assert set(inspect.signature(method).parameters) <= set(own), attribute
        elif attribute.endswith("_"):
            assert hasattr(ours, attribute), attribute


def test_pipeline_grid_search_clone_and_pickle():
    X, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), weald.RandomForestClassifier(20, random_state=0))
    search = GridSearchCV(pipeline, {"randomforestclassifier__max_depth": [1, 5]}).fit(X, y)
    assert search.best_params_ == {"randomforestclassifier__max_depth": 5}
    for copy in (pickle.loads(pickle.dumps(search)), clone(search.best_estimator_).fit(X, y)):
        np.testing.assert_array_equal(copy.predict_proba(X), search.predict_proba(X))
