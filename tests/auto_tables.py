"""A small table with every kind of column, and auto ensembles that fit it quickly."""

import numpy as np
import pandas as pd


def quick(kind, **settings):
    return kind(**{"time_limit": None, "max_members": 4, "cv": 3, "random_state": 0} | settings)


def houses(target, n_rows=400, seed=0):
    """`target` is a positive 'number', a 'flag', or a 'grade' of three."""
    draw, worth = np.random.default_rng(seed), np.random.default_rng(99).normal(size=25)
    street, area = draw.integers(25, size=n_rows), draw.lognormal(4, 0.3, n_rows)
    frame = pd.DataFrame(
        {
            "area": np.where(draw.random(n_rows) < 0.05, np.nan, area),
            "age": draw.uniform(0, 80, n_rows),
            "rooms": draw.integers(1, 6, n_rows),
            "street": [f"street {code}" if code else None for code in street],
            "heating": pd.Categorical(draw.choice(["gas", "oil", "pump"], n_rows)),
        }
    )
    price = 100 + area - frame["age"] / 2 + 15 * worth[street] + 25 * (frame["rooms"] == 3)
    price = (price + 10 * (frame["heating"] == "pump") + draw.normal(0, 4, n_rows)).to_numpy()
    grades = np.array(["low", "mid", "high"])[np.digitize(price, [135, 160])]
    return frame, {"number": price, "flag": price > 145, "grade": grades}[target]
