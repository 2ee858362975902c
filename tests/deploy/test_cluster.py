"""The cluster of deploy/cluster.py, a client and an S3 server, each in processes of its own."""

import re
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from distributed import Client, Security
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import evdist
from tests.deploy import analysis

DEPLOY = Path(__file__).parents[2] / "deploy"
SCRIPT = [sys.executable, DEPLOY / "cluster.py"]


@contextmanager
def cluster(folder):
    command = [*SCRIPT, folder, "--port=0", "--threads=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        try:
            assert script.stdout.readline().startswith("Ready at tls://127.0.0.1:")
            yield script
        finally:
            script.terminate()


def write_data(folder):
    X, y = make_blobs(900, centers=[[0, 0], [6, 0], [0, 8]], random_state=0)
    zarr.create_array(folder / "X.zarr", data=X.astype(np.float32), chunks=(350, 2))
    zarr.create_array(folder / "y.zarr", data=y, chunks=(500,))
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}, index=np.arange(900) * 7)
    dd.from_pandas(table, npartitions=3).to_parquet(folder / "table")
    return X, y


def test_every_estimator_through_tls_and_s3(s3, tmp_path, subtests):
    """One test, since a cluster takes seconds to start."""
    data, local, remote, keys = (tmp_path / name for name in ("data", "local", "remote", "keys"))
    X, y = write_data(data)
    s3.mkdir("bucket")
    s3.put(str(data), "bucket/data", recursive=True)

    with cluster(keys) as script:
        urls = ["s3://bucket/data", "s3://bucket/results"]
        subprocess.run([sys.executable, analysis.__file__, keys, *urls], check=True, timeout=300)
        children = psutil.Process(script.pid).children(recursive=True)
        with analysis.connect(keys) as client:
            with subtests.test("both workers ran kernels, and compiled none"):
                check_kernels(client)
            with subtests.test("strangers are turned away"):
                check_strangers(client.scheduler.address, list(client.nthreads()), keys)
            with subtests.test("a store that the workers cannot reach is refused"):
                check_other_store(client)
            with subtests.test("no web page is served"):
                check_ports(client, children)
            with subtests.test("the manual's lines connect"):
                check_manual(client.scheduler.address, keys)

    with subtests.test("nothing is left"):
        assert script.returncode == 0
        alive = psutil.wait_procs(children, timeout=5)[1]
        assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
        assert list(keys.iterdir()) == []

    s3.get("bucket/results", str(remote), recursive=True)
    analysis.analyse(data, local)
    for name in analysis.estimators(local):
        with subtests.test(name):
            found, expected = (evdist.load(top / name / "masses") for top in (remote, local))
            np.testing.assert_array_equal(found.focal_sets, expected.focal_sets)
            np.testing.assert_allclose(found.compute().mass, expected.compute().mass, atol=1e-9)
            found, expected = (evdist.load(top / name / "model") for top in (remote, local))
            labels = np.asarray(found.predict(X))
            np.testing.assert_array_equal(labels, expected.predict(X))
            assert adjusted_rand_score(y, labels) > 0.95
    assert list((remote / "grids").glob("*.zarr/*/c.*"))
    pd.testing.assert_frame_equal(*(pd.read_parquet(top / "frame") for top in (remote, local)))


def check_manual(scheduler, keys):
    page = (DEPLOY.parent / "docs/deploy.md").read_text("utf-8")
    example, names = page.split("```python")[1].split("```")[0], {}
    example, count = re.subn(r"tls://[\d.:]+", scheduler, example)
    assert count == 1
    exec(example.replace("evdist-cluster", str(keys)), names)
    with names["client"] as client:
        assert len(client.nthreads()) == 2


def check_other_store(client):
    def forbid():  # as for a worker that was given no keys
        import s3fs

        async def refuse(*_, **__):
            raise PermissionError("Access Denied")

        s3fs.S3FileSystem._call_s3 = refuse

    client.run(forbid)
    with pytest.raises(FileNotFoundError, match="bucket/other is out of reach: 2 of 2 workers"):
        evdist.DensityClustering(store="s3://bucket/other").fit(da.ones((9, 2)))


def check_kernels(client):
    def hits_and_misses():
        from numba.core.dispatcher import Dispatcher

        hits, misses = 0, []
        for name, module in list(sys.modules.items()):
            for kernel in vars(module).values() if name.startswith("evdist") else ():
                if isinstance(kernel, Dispatcher):
                    hits += len(kernel.stats.cache_hits)
                    misses += [(kernel.__name__, str(types)) for types in kernel.stats.cache_misses]
        return hits, misses

    reports = client.run(hits_and_misses).values()
    assert [(hits > 0, misses) for hits, misses in reports] == [(True, [])] * 2


def check_strangers(scheduler, workers, keys):
    pem, other = keys / "cluster.pem", keys.with_name("other.pem")
    assert pem.stat().st_mode & 0o077 == 0
    subprocess.run([DEPLOY / "certificate.sh", other], check=True)
    impostor = Security(tls_ca_file=str(pem), tls_client_cert=str(other))
    for address, security in [(scheduler.replace("tls:", "tcp:"), None), (scheduler, impostor)]:
        with pytest.raises(OSError, match=r"(?i)closed|timed out|ssl"):
            Client(address, security=security, timeout=0.5)

    # Dask's client will not try TLS without a certificate, so a plain socket does.
    def greeting(address, certificate):
        context = ssl.create_default_context(cafile=pem)
        context.check_hostname = False
        if certificate:
            context.load_cert_chain(certificate)
        with (
            socket.create_connection(("127.0.0.1", int(address.rsplit(":")[-1])), 30) as plain,
            context.wrap_socket(plain) as secure,
        ):
            return secure.recv(1)

    for address in [scheduler, *workers]:
        assert greeting(address, pem)
        with pytest.raises((ssl.SSLError, ConnectionResetError)):
            greeting(address, None)


def check_ports(client, children):
    sockets = [item for child in children for item in child.net_connections("tcp")]
    assert {item.laddr.ip for item in sockets if item.status == "LISTEN"} == {"127.0.0.1"}
    info = client.scheduler_info()
    for server in [info, *info["workers"].values()]:
        for page in ("metrics", "info/main/workers.html", "json/identity.json"):
            url = f"http://127.0.0.1:{server['services']['dashboard']}/{page}"
            with pytest.raises(HTTPError, match="404"):
                build_opener(ProxyHandler({})).open(url)


def test_a_certificate_is_never_overwritten(tmp_path):
    pem = tmp_path / "cluster.pem"
    pem.write_text("in use")
    for command in ([*SCRIPT, tmp_path], [DEPLOY / "certificate.sh", pem]):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode
        assert str(pem) in done.stderr
        assert pem.read_text() == "in use"


def test_a_memory_limit_without_its_unit_is_refused(tmp_path):
    done = subprocess.run([*SCRIPT, tmp_path, "--memory=4"], capture_output=True, text=True)
    assert (done.returncode, "such as 4GiB" in done.stderr) == (2, True)
