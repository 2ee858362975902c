from xml.etree import ElementTree

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from evdist import (
    ECM,
    EVCLUS,
    FCM,
    CredalPartition,
    DensityClustering,
    EKNNClassifier,
    EKNNClus,
    ENNClassifier,
    Masses,
)
from evdist.belief import display
from tests.helpers import nothing_computed


def page(masses):
    return ElementTree.fromstring(masses._repr_html_())


def text(element):
    return "".join(element.itertext()).strip()


def table(masses):
    return [[text(cell) for cell in row] for row in page(masses).iter("tr")]


def test_masses_show_their_largest_entries_by_index():
    mass = pd.DataFrame([[0.1, 0.6, 0.3], [0, 0, 1]], ["first", "second"])
    masses = Masses(mass, [set(), {"a", "b"}, {"a", "b", "c"}])
    assert table(masses) == [
        ["first", "0.6 {a, b}", "0.3 Ω (any)", "0.1 ∅ (none)"],
        ["second", "1 Ω (any)"],
    ]
    assert "2 rows, 3 elements (a, b, c), 3 focal sets" in text(page(masses))
    wide = table(Masses.bayesian(np.full((99, 10), 0.1)))
    assert (len(wide), wide[0][-1]) == (5, "0.6 on 6 more sets")


def test_a_partition_shows_its_summary():
    mass = [[0.0, 0.9, 0.0, 0.1], [0.0, 0.1, 0.2, 0.7], [0.8, 0.2, 0.0, 0.0], [0, 1, 0, 0]]
    partition = CredalPartition(mass, [set(), {"a"}, {"b"}, {"a", "b"}])
    assert [row[:-1] for row in table(partition)[1:]] == [
        ["a", "3", "2", "0", "1", ""],
        ["b", "1", "0", "1", "0", "a"],
    ]
    assert "sure 50.0%" in text(page(partition))
    assert "0 objects" in text(page(partition[:0]))


def test_a_large_partition_is_counted_in_a_sample_and_says_so(monkeypatch):
    monkeypatch.setattr(display, "MOST_OBJECTS", 8000)
    partition = CredalPartition.from_labels(np.repeat([0, 1], [15_000, 5000]))
    sizes = [int(row[1]) for row in table(partition)[1:]]
    assert f"random {sum(sizes):,} objects" in text(page(partition))
    assert sum(sizes) < 8000
    assert sizes[0] / sum(sizes) == pytest.approx(0.75, abs=0.05)


def test_of_thousands_of_clusters_the_largest_are_listed():
    rows = table(CredalPartition.from_labels(np.append(np.arange(3000), [1234] * 9)))
    assert (len(rows), rows[1][:2], rows[1][-2]) == (13, ["1234", "10"], "")


@pytest.mark.parametrize("kind", [Masses, CredalPartition])
def test_names_stay_text(kind):
    names = ["<b>bold</b> & co", "$1 or $2", '"><i>']
    mass = pd.DataFrame(np.eye(3), names)
    masses = kind(mass, [{names[0]}, {names[1]}, set(names[1:])], frame=names)
    assert not {"b", "i"} & {element.tag for element in page(masses).iter()}
    assert all(name in [row[0] for row in table(masses)] for name in names)
    assert all(piece.count("$") <= 1 for piece in page(masses).itertext())


@pytest.mark.parametrize("kind", [Masses, CredalPartition])
def test_lazy_masses_compute_nothing(kind):
    frame = dd.from_pandas(pd.DataFrame(np.eye(2)), npartitions=2)
    with nothing_computed():
        counted = kind(da.full((10**9, 2), 0.5, chunks=(10**8, 2)), np.eye(2))
        assert "1,000,000,000" in text(page(counted))
        assert "Lazy, in 10 blocks" in text(page(counted))
        assert "not yet counted" in text(page(kind(frame, np.eye(2))))


@pytest.mark.parametrize(
    "model",
    [
        ECM(2),
        FCM(2),
        EVCLUS(2),
        EKNNClus(),
        DensityClustering(),
        EKNNClassifier(),
        ENNClassifier(2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_lazily_fitted_estimator_is_shown_without_computing(model):
    y = np.arange(80) % 2
    X = np.random.default_rng(0).normal(size=(80, 2)) + 9 * y[:, None]
    model.fit(da.from_array(X, 40), da.from_array(y, 40))
    with nothing_computed():
        html = model._repr_mimebundle_()["text/html"]
    assert type(model).__name__ in html
    assert "<span>Fitted</span>" in html
