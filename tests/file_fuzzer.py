"""Change one thing in a model file, mend its checksum, and use whatever still loads.

The tests run a few hundred rounds. For more, with every index in the kernels checked:

    NUMBA_BOUNDSCHECK=1 python tests/file_fuzzer.py 50000
"""

import contextlib
import copy
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
from model_zoo import RECIPES, answers, examples, fitted, new_rows

import weald
from weald.export.container import read_file, write_file
from weald.export.layouts import current_version

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    7,
    2**31,
    2**70,
    0.5,
    "",
    "vote",
    "median",
    "sum",
    "softmax",
    [],
    [0],
]
ODD_VALUES += [{}, {"tuple": []}, {"tuple": [1, 1]}, {"dict": []}, {"float": "nan"}]
ODD_NUMBERS = [0, 1, -1, 2, 0.5, 31, 2**31 - 1, 2**32 - 1, 2**62, 1e300, np.nan, np.inf]


def take_apart(model, path):
    weald.save(model, path)
    document, tensors = read_file(path, current_version(), mapped=False)
    del document["checksum"]
    return document, tensors


def places(value):
    """Every (container, key) in a JSON document."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list) and key != "parameters":
            yield from places(item)


def spoil(document, tensors, draw):
    def pick(options):
        return options[draw.integers(len(options))]

    if draw.random() < 0.35:
        everywhere = list(places(document))
        (holder, key), (other, other_key) = pick(everywhere), pick(everywhere)
        if draw.random() < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(pick([pick(ODD_VALUES), other[other_key]]))
        return
    name = pick([name for name, tensor in tensors.items() if tensor.size])
    if draw.random() < 0.4:
        name = pick([name for name, tensor in tensors.items() if tensor.dtype == np.uint64] or [name])
    tensor = tensors[name]
    cells, how = tensor.reshape(-1), draw.integers(6)
    if tensor.dtype == np.uint64 and how:
        cells = pick([cells.view(np.uint32), cells.view(np.float64)])
    place = draw.integers(len(cells))
    if how == 0:
        tensors[name] = pick([cells[:-1], np.append(cells, cells[:1]), cells[None], tensor.astype(np.int16)])
    elif how == 1:
        cells[place] = np.array(pick(ODD_NUMBERS)).astype(cells.dtype)
    elif how == 2:
        cells[place] = pick(cells)
    elif how == 3:
        cells[place] = np.array(float(cells[place]) + pick([-8, -2, -1, 1, 2, 8])).astype(cells.dtype)
    else:
        cells[place : place + 1].view(np.uint8)[pick([0, draw.integers(cells.itemsize)])] ^= 1 << pick(
            range(8)
        )


def use(model, name):
    """A model with altered numbers may answer nonsense, or refuse the table. It may not index out of range."""
    X, y = data_for(name)

    def warm_start():
        if "warm_start" in (settings := model.get_params(deep=False)):
            model.set_params(warm_start=True, **{"max_iter" if "max_iter" in settings else "n_estimators": 5})
            model.fit(X, y).predict(X)

    for job in (
        lambda: answers(model, rows_for(name)),
        lambda: model.predict(rows_for(name)[:1]),
        lambda: [member.predict(X) for member in np.ravel(np.array(list(model.estimators_), object))],
        lambda: weald.shap_values(model, X[:2]),
        warm_start,
    ):
        with contextlib.suppress(ValueError, TypeError, AttributeError, OverflowError):
            job()


rows_for = cache(new_rows)
data_for = cache(lambda name: examples(RECIPES[name][1]))


def fuzz(n_rounds, folder, seed=0):
    """How many files were refused, and how many loaded."""
    path, outcomes = folder / "spoilt.weald", Counter()
    originals = [(name, take_apart(fitted(name), path)) for name in RECIPES]
    for number in range(n_rounds):
        name, original = originals[number % len(originals)]
        document, tensors = copy.deepcopy(original)
        with warnings.catch_warnings(action="ignore"):
            spoil(document, tensors, np.random.default_rng([seed, number]))
            write_file(path, document, tensors)
            try:
                use(weald.load(path, mmap=number % 3 == 0), name)
                outcomes["loaded"] += 1
            except weald.ModelFileError:
                outcomes["refused"] += 1
            except Exception as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                outcomes[f"round {number}, {name}: {error!r} in {where.name}"] += 1
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for outcome, count in fuzz(int(sys.argv[1]), Path(scratch), *map(int, sys.argv[2:])).items():
            print(count, outcome)
