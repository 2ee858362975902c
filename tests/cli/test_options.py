from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from evdist import ECM


@pytest.mark.parametrize(
    "flags",
    [
        "--clusters auto",
        "--method fcm --clusters auto --set metric=mahalanobis",
        "--method mixture --clusters auto --set covariance=diag",
    ],
)
def test_the_number_of_clusters_is_found(run, data, flags):
    assert "3 clusters" in run(f"cluster in.parquet out.csv {flags} --save model").out
    run("predict model in.parquet again.csv")
    assert pd.read_csv("again.csv")["label"].equals(pd.read_csv("out.csv")["label"])


def test_a_matrix_of_distances(run, data):
    np.save("distances.npy", cdist(data, data))
    run("cluster distances.npy out.csv --clusters 3 --set metric=precomputed")
    expected = ECM(3, random_state=0).fit_predict(data)
    assert adjusted_rand_score(expected, pd.read_csv("out.csv")["label"]) == 1


@pytest.mark.parametrize("method", ["ecm", "evclus"])
@pytest.mark.parametrize(
    "text",
    [
        "{},{}\n",
        "sep=;\na;b\n{};{}",
        ",0,1\n0,{},{}\n",
        "first;second\r\n{};{}\r\n",
        "\ufeffa,b\n{}.0,{}.0",
    ],
)
def test_hints_come_from_files(run, data, method, text):
    labels = ECM(3, random_state=0).fit_predict(data)
    first, second = np.flatnonzero(labels == 0)[:2]
    Path("apart.csv").write_bytes(text.format(first, second).encode())
    run(f"cluster in.parquet out.csv --method {method} --clusters 3 --cannot-link apart.csv")
    found = pd.read_csv("out.csv")["label"]
    assert found[first] != found[second]


def test_bad_hints_are_refused(refused, data):
    Path("pairs.csv").write_text("0,300\n")
    command = "cluster in.parquet out.csv --must-link"
    assert "300, which is out of range" in refused(f"{command} pairs.csv")
    assert "Use ecm or evclus" in refused(f"{command} pairs.csv --method fcm", status=2)
    for text, cause in {
        "0,1\n4,5": "may be a pair",
        "a,b\n4,x": "'x'",
        "1,2,3": "two row",
        "a;b\n1.000;2.000": "thousands",
        "": "no rows",
    }.items():
        Path("pairs.csv").write_text(text)
        assert cause in refused(f"{command} pairs.csv")
    assert "twice" in refused(f"{command} pairs.csv --must-link b.csv", status=2)
    assert "absent.csv" in refused(f"{command} absent.csv")
