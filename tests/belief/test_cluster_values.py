"""What a partition carries from its model: a value for each cluster, and the suggested counts."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import evdist
from evdist.belief import rows_of, wrapped
from evdist.cli import main

X = np.repeat([[0.0, 0], [9, 0], [0, 9]], 20, axis=0) + np.random.default_rng(0).random((60, 2))
STABILITY, LINE = [1, 0.25, np.nan], "Suggested numbers of clusters: 2 or 3 or 1,200"


class Refitted(evdist.ECM):
    def _fit(self, data, context):
        self.stability_ = np.array(STABILITY)
        levels = {"n_clusters": [2, 3, 7, 1200], "suggested": [True, True, False, True]}
        self.levels_ = pd.DataFrame(levels)
        return super()._fit(data, context)


def fit(objects=X, **options):
    return Refitted(3, random_state=0, **options).fit(objects)


@pytest.mark.parametrize("objects", [X, da.from_array(X, chunks=(25, 2))], ids=["numpy", "dask"])
def test_a_partition_keeps_them(objects, tmp_path):
    model = fit(objects)
    own = model.partition_
    evdist.save(own, tmp_path / "saved")
    copies = evdist.load(tmp_path / "saved"), pickle.loads(pickle.dumps(own))
    for partition in own, model.predict_mass(objects[:5]), own[10:30], own.compute(), *copies:
        assert_array_equal(partition.summary()["stability"], STABILITY)
        assert repr(partition).endswith(LINE)
        assert LINE in partition._repr_html_()


def test_they_are_shown():
    partition = fit().partition_
    assert "<th>stability</th>" in partition._repr_html_()
    assert ">0.25</td>" in partition._repr_html_()
    found = evdist.describe(partition, X)
    assert_array_equal(found.clusters["stability"], STABILITY)
    for text in repr(found), found._repr_html_():
        assert (text.count("stability"), text.count("; stability 0.25")) == (2, 1)


def test_objects_of_no_cluster_have_no_stability():
    summary = fit(np.vstack([X, [np.nan] * 2]), missing="ignore").partition_.summary()
    assert summary.index.tolist() == [0, 1, 2, -1]
    assert_array_equal(summary["stability"], [*STABILITY, np.nan])


def test_other_models_show_neither():
    partition = evdist.ECM(3, random_state=0).fit(X).partition_
    shown = partition, partition.summary(), partition._repr_html_(), evdist.describe(partition, X)
    assert not any("stability" in str(own) or "Suggested" in str(own) for own in shown)


def test_text_travels_too(tmp_path):
    rows = rows_of(fit().partition_)
    named = rows.with_cluster_values(name=np.array(["a", "<b>", "c"], object))
    evdist.save(wrapped(evdist.CredalPartition, named), tmp_path / "saved")
    loaded = evdist.load(tmp_path / "saved")
    assert loaded.summary()["name"].tolist() == ["a", "<b>", "c"]
    assert "&lt;b&gt;" in loaded._repr_html_()
    with pytest.raises(ValueError, match="each of the 3 clusters"):
        rows.with_cluster_values(name=["a"])


def test_the_command_line_shows_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(evdist, "ECM", Refitted)
    np.save(tmp_path / "in.npy", X)
    paths = [str(tmp_path / name) for name in ("in.npy", "out.csv")]
    assert main(["cluster", *paths, "--clusters", "3", "--traceback"]) == 0
    table, description = capsys.readouterr().out.split(LINE)
    header, *rows = (line.split() for line in table.split("\n\n")[1].splitlines())
    assert [row[header.index("stability")] for row in rows[:2]] == ["1.00", "0.25"]
    assert "; stability 0.25" in description
