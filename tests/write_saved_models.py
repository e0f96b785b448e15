"""Write the files that every later release must open, and what they must answer.

Run it when the format's version goes up, or for a new class. It only adds files: those that a release has
written stand for users' own, and must never be written again.
"""

import json
from pathlib import Path

from model_zoo import RECIPES, answers, fitted, new_rows

import weald
from weald.export.layouts import current_version

SAVED = Path(__file__).parent / "saved_models"
N_ROWS = 12

if __name__ == "__main__":
    folder = SAVED / f"version_{current_version()}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in RECIPES:
        if not (path := folder / f"{name}.weald").exists():
            weald.save(fitted(name), path)
            said = answers(fitted(name), new_rows(name, N_ROWS))
            path.with_suffix(".json").write_text(json.dumps({key: said[key].tolist() for key in said}) + "\n")
