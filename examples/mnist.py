"""Extra trees by hand: tune one random tree on MNIST, then let 1,000 of them vote, each grown on 100 images.

Without a path, MNIST is downloaded from OpenML.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from sklearn.datasets import fetch_openml
from sklearn.metrics import accuracy_score, classification_report, confusion_matrix
from sklearn.model_selection import GridSearchCV, train_test_split

import weald


def load(path: Path | None) -> tuple[np.ndarray, np.ndarray]:
    if path is None:
        return fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
    if path.is_dir():
        return read_idx(path, "images", 16).reshape(-1, 784), read_idx(path, "labels", 8)
    table = np.loadtxt(path, delimiter=",", dtype=np.uint8)
    return table[:, :-1], table[:, -1]


def read_idx(folder: Path, kind: str, header_bytes: int) -> np.ndarray:
    files = sorted(folder.glob(f"*{kind}-idx*.gz"))
    if not files:
        raise SystemExit(f"{folder} has no file like train-{kind}-idx*-ubyte.gz.")
    return np.concatenate(
        [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header_bytes) for file in files]
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "path", nargs="?", type=Path, help="a folder of gzipped IDX files, or a CSV of pixels, label last"
)
X, y = load(parser.parse_args().path)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=min(10_000, len(y) // 5), random_state=42)

tree = weald.DecisionTreeClassifier(splitter="random", max_features=3, random_state=42)
grid = {"max_leaf_nodes": range(2, 100), "min_samples_split": [2, 3, 4]}
search = GridSearchCV(tree, grid, cv=3).fit(X_train, y_train)
print(f"One tree with {search.best_params_}: {search.score(X_test, y_test):.4f}")

model = weald.BaggingClassifier(
    search.best_estimator_, 1000, max_samples=100, bootstrap=False, combine="majority", random_state=42
)
predicted = model.fit(X_train, y_train).predict(X_test)
print(f"Accuracy: {accuracy_score(y_test, predicted):.4f}")
print(confusion_matrix(y_test, predicted))
print(classification_report(y_test, predicted))
print(weald.compare(model, X_test, y_test))
