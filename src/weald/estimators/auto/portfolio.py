"""The built-in members, in order of what each added for its time on tables outside the benchmark."""

from __future__ import annotations

from functools import partial

from weald.estimators.auto.recipe import Recipe
from weald.estimators.auto.smooth_members import KernelMachine, Linear, Perceptron
from weald.estimators.auto.tree_members import Booster, Woods

_Random = partial(Booster, random_cuts=True, rate=0.06, leaves=24, leaf_rows=3, l2=3.0, column_share=0.6)
_LINES, _RAMPS = Linear("start"), Linear("start", shape="ramps")
_LOG_RAMPS = Linear("start", shape="ramps", takes_logs=True)
_NEARLY_POISSON = 1.2

PORTFOLIO: tuple[Recipe, ...] = (
    _Random("random booster", rate=0.1, leaves=16, leaf_rows=2, l2=1.0, row_share=1.0, column_share=0.5),
    _Random("ramps + random booster", start=_RAMPS),
    Woods("extra trees", random_cuts=True, column_share=0.6, categories="both"),
    Booster("lines + booster", rate=0.08, leaves=16, leaf_rows=10, categories="statistics", start=_LINES),
    _Random("log ramps + random booster", power=_NEARLY_POISSON, start=_LOG_RAMPS),
    KernelMachine("rotated kernel", shape="normal", rotates=True, sharpness=0.3, n_passes=1),
    Booster("booster", rate=0.05, leaves=31, leaf_rows=10, categories="both"),
    Linear("ramps", shape="ramps"),
    _Random("random booster, statistics", leaves=31, categories="statistics"),
    Perceptron("network, decayed", shape="ramps", layers=(64, 64), rate=6e-3, decay=0.5),
    Booster("log booster", rate=0.06, leaves=16, leaf_rows=5, power=_NEARLY_POISSON),
    KernelMachine("kernel on ramps", shape="ramps", n_passes=1),
    Booster(
        "shallow booster", rate=0.06, leaves=6, leaf_rows=10, l2=3.0, column_share=0.4, categories="both"
    ),
    _Random("lines + random booster", rate=0.04, start=_LINES),
    Perceptron("network", shape="ramps", layers=(128, 64)),
    _Random("deep random booster", rate=0.04, leaves=100, leaf_rows=2, l2=5.0, column_share=0.5),
    Booster("level booster", rate=0.04, leaves=64, depth=6, leaf_rows=2, l2=8.0, column_share=0.25),
    KernelMachine("kernel"),
    Woods("random forest", leaf_rows=3, column_share=0.3, categories="statistics"),
    _Random(
        "slow random booster", rate=0.03, leaves=12, leaf_rows=2, l2=1.0, row_share=1.0, column_share=0.5
    ),
    Linear("lines"),
    Booster("deep booster", rate=0.03, leaves=128, leaf_rows=5, column_share=0.4, categories="both"),
    Booster("tiny booster", rate=0.08, leaves=4, leaf_rows=5, row_share=0.6, column_share=0.3),
    _Random("log random booster", rate=0.04, leaves=48, power=_NEARLY_POISSON),
)
