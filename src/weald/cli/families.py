"""The estimator that --model and --set describe."""

from __future__ import annotations

import ast
from typing import Any

import weald
from weald.cli.options import FitOptions
from weald.cli.terminal import nearest, shows_progress

FAMILIES = {
    "auto": "AutoEnsemble",
    "random-forest": "RandomForest",
    "extra-trees": "ExtraTrees",
    "hist-gradient-boosting": "HistGradientBoosting",
    "gradient-boosting": "GradientBoosting",
    "adaboost": "AdaBoost",
    "bagging": "Bagging",
    "voting": "Voting",
    "stacking": "Stacking",
    "decision-tree": "DecisionTree",
}
_MEMBERS = {"forest": "random-forest", "extra": "extra-trees", "boosting": "hist-gradient-boosting"}
_WORDS = {"true": True, "false": False, "none": None}


def make_estimator(options: FitOptions, *, classifies: bool) -> Any:
    estimator = _preset(options.model, classifies)
    known = estimator.get_params()
    chosen: dict[str, Any] = {name: options.seed for name in known if name.endswith("random_state")}
    if "verbose" in known:
        chosen["verbose"] = shows_progress()
    if options.time_limit is not None:
        if "time_limit" not in known:
            raise ValueError(
                f"--time-limit is for --model auto. Leave it out, or size {options.model} by --set."
            )
        chosen["time_limit"] = options.time_limit
    # One at a time, since a setting may drop a member, and its parameters with it.
    estimator.set_params(**chosen)
    for setting in options.settings:
        known = estimator.get_params()
        name, equals, value = map(str.strip, setting.partition("="))
        if not equals:
            raise ValueError(f"--set takes name=value, such as max_depth=8, not {setting!r}.")
        if name not in known:
            way_out = nearest(name, known) or f"It has {', '.join(estimator.get_params(deep=False))}."
            raise ValueError(f"{type(estimator).__name__} has no parameter {name!r}. {way_out}")
        estimator.set_params(**{name: _literal(value)})
    return estimator


def _preset(family: str, classifies: bool) -> Any:
    make = getattr(weald, FAMILIES[family] + ("Classifier" if classifies else "Regressor"))
    if family not in ("voting", "stacking"):
        return make()
    members = [(name, _preset(member, classifies)) for name, member in _MEMBERS.items()]
    return make(members, voting="soft") if family == "voting" and classifies else make(members)


def _literal(text: str) -> Any:
    """A Python value if the text spells one, and otherwise the text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text.lower(), text)
