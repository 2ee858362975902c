"""The objects of ``fits`` as a table, and shuffled in the ways that Dask has."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

from tests import fits
from tests.fits import X, Y

TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": Y, "key": np.arange(len(X))})
TABLE["weight"] = 1.0 + Y


def _merged():
    left, right = TABLE[["key", "a", "b"]], TABLE[["key", "label", "weight"]].iloc[::-1]
    return dd.from_pandas(left, 5).merge(dd.from_pandas(right, 7, sort=False), on="key")


SHUFFLES = {
    "merge": _merged,
    "shuffle": lambda: dd.from_pandas(TABLE, 5).shuffle("key"),
    "groupby": lambda: dd.from_pandas(TABLE, 5).groupby("key").max(split_out=3).reset_index(),
    "set_index": lambda: dd.from_pandas(TABLE.assign(part=TABLE.key % 9), 5).set_index("part"),
}


def fit_columns(name, table, values):
    more = {"y": table.label, "sample_weight": table.weight}
    given = {key: column for key, column in more.items() if key in fits.CASES[name][2]}
    return fits.estimator(name).fit(values, **given)


def _mixed(n=600):
    draws = np.random.default_rng(0)
    pet = draws.integers(3, size=n)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(draws.integers(900, size=n), unit="D")
    table = pd.DataFrame(
        {
            "key": np.arange(n) + 1000,
            "code": [f"P{row}" for row in draws.permutation(n)],
            "kg": np.where(draws.random(n) < 0.05, np.nan, draws.normal(10 + 8 * pet)),
            "pet": np.where(draws.random(n) < 0.02, None, np.array(["hen", "cat", "dog"])[pet]),
            "indoors": pet == 1,
            "born": days,
            "seen": days[::-1].strftime("%Y-%m-%d"),
            "nap": pd.to_timedelta(draws.integers(60, size=n) + 60 * pet, unit="min"),
            "planet": "Earth",
            "note": [f"seen near house {row}" for row in range(n)],
            "blank": np.nan,
        }
    )
    return table.set_axis(pd.Index(np.arange(n) * 3, name="row"))


MIXED = _mixed()
