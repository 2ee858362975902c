import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

from evdist import EKNNClassifier, Masses
from tests.helpers import nothing_computed


def test_the_columns_are_the_measures_of_the_label():
    mass = np.random.default_rng(0).dirichlet(np.full(5, 0.3), 200)
    masses = Masses(mass, [set(), {"a"}, {"b"}, {"b", "c"}, ...])
    table, best = masses.to_frame(), masses.pignistic().argmax(axis=1)
    assert_array_equal(table["label"], np.array(masses.frame)[best])
    assert_allclose(table["ignorance"], mass[:, -1])
    measures = masses.pignistic(), masses.belief(), masses.plausibility()
    for name, own in zip(["probability", "belief", "plausibility"], measures, strict=True):
        assert_allclose(table[name], own[range(200), best], atol=1e-12)
    cases = [(mass[:, 0] > 0.5) | (mass[:, -1] >= 0.99), table["probability"] >= 0.7]
    assert_array_equal(table["status"], np.select(cases, ["outlier", "sure"], "ambiguous"))


def test_a_classifier_keeps_its_index_and_stays_lazy():
    model = EKNNClassifier(2, gamma=0.5, missing="ignore")
    model.fit([[0.0], [1], [2], [4], [5], [6]], [7, 7, 7, -1, -1, -1])
    new = pd.DataFrame([0.5, 3, 99, np.nan], list("abcd"))
    table = model.predict_mass(new).to_frame()
    assert table["status"].to_dict() == {
        "a": "sure",
        "b": "ambiguous",
        "c": "outlier",
        "d": "ambiguous",
    }
    assert_array_equal(table["label"].astype(float), model.predict(new))
    assert table.loc["d", ["probability", "belief", "plausibility"]].tolist() == [0, 0, 0]
    with nothing_computed():
        lazy = model.predict_mass(dd.from_pandas(new, 2)).to_frame()
    pd.testing.assert_frame_equal(lazy.compute(), table, check_index_type=False)
