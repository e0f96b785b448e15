"""The scripts in examples/ run, and report a good model."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_an_example_prints_its_results(script, capsys, monkeypatch, tmp_path):
    arguments = []
    if script.stem == "mnist":
        X, y = load_digits(n_class=3, return_X_y=True)
        arguments = [str(tmp_path / "digits.csv")]
        np.savetxt(arguments[0], np.column_stack([X, y]), fmt="%d", delimiter=",")
    monkeypatch.setattr(sys, "argv", [script.name, *arguments])
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert float(re.search(r"Accuracy: (\S+)", printed)[1]) > 0.85
    assert "[[" in printed and "precision" in printed
