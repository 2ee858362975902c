"""What a user would run: most estimators, from storage to storage.

As a script, it is the client of a cluster: analysis.py CLUSTER_FOLDER DATA_URL RESULTS_URL
"""

import sys

import dask.dataframe as dd
import zarr
from distributed import Client, Security

import evdist

SEEDED = {"n_init": 1, "random_state": 0}


def estimators(results):
    """By name: the estimator, and the format that it reads."""
    return {
        "ecm": (evdist.ECM(3, **SEEDED), "zarr"),
        "fcm": (evdist.FCM(3, **SEEDED), "parquet"),
        "density": (evdist.DensityClustering(), "parquet"),
        "stored-density": (evdist.DensityClustering(store=f"{results}/grids"), "zarr"),
        "evclus": (evdist.EVCLUS(3, **SEEDED), "zarr"),
        "eknnclus": (evdist.EKNNClus(sample_size=300, **SEEDED), "parquet"),
        "graph": (evdist.GraphClustering(random_state=0), "zarr"),
        "eknn": (evdist.EKNNClassifier(max_iter=20, random_state=0), "zarr"),
        "enn": (evdist.ENNClassifier(3, **SEEDED), "parquet"),
    }


def analyse(data, results):
    table = dd.read_parquet(f"{data}/table")
    inputs = {
        "zarr": [zarr.open_array(f"{data}/{name}.zarr", mode="r") for name in "Xy"],
        "parquet": [table[["a", "b"]], table["y"]],
    }
    for name, (model, form) in estimators(results).items():
        X, y = inputs[form]
        evdist.save(model.fit(X, y), f"{results}/{name}/model")
        loaded = evdist.load(f"{results}/{name}/model")
        masses = model.partition_ if hasattr(model, "partition_") else loaded.predict_mass(X)
        evdist.save(masses, f"{results}/{name}/masses")
    evdist.load(f"{results}/fcm/masses").to_frame().to_parquet(f"{results}/frame")


def connect(folder):
    pem = f"{folder}/cluster.pem"
    security = Security(tls_ca_file=pem, tls_client_cert=pem)
    return Client(scheduler_file=f"{folder}/scheduler.json", security=security)


if __name__ == "__main__":
    with connect(sys.argv[1]):
        analyse(*sys.argv[2:])
