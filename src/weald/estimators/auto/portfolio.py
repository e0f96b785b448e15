"""The built-in members, in order of what each is expected to add for its time."""

from __future__ import annotations

from weald.estimators.auto.recipe import Recipe
from weald.estimators.auto.smooth_members import KernelMachine, Linear, Perceptron
from weald.estimators.auto.tree_members import Booster, Woods

PORTFOLIO: tuple[Recipe, ...] = (
    Booster("booster", rate=0.08, leaves=16, column_share=0.5),
    Linear("linear", shape="ramps"),
    Booster("booster, random cuts", rate=0.08, random_cuts=True, leaf_rows=3, categories="statistics"),
    KernelMachine("kernel"),
    Woods("extra trees", random_cuts=True),
    Perceptron("network", shape="ramps"),
)
