"""Every estimator and the command line on separate hosts, from S3 to S3, while things fail.

.ci/hosts runs this. The usual tests leave it out, as it needs root and takes minutes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from deploy.testbed import services
from deploy.testbed.hosts import Hosts
from tests.hosts import jobs

BUCKET = f"s3://{services.BUCKET}"
DATA, ALONE = f"{BUCKET}/data", f"{BUCKET}/alone"
ALL = [*jobs.CASES, jobs.COMMAND]
# A run that takes longer than this hangs. One takes a minute or two.
PATIENCE = 900


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The test bed, with the data and the results of one process in its store."""
    hosts = Hosts(tmp_path_factory.mktemp("hosts"))
    services.start_dask(hosts)
    try:
        python(hosts, "client", f"from tests.hosts import jobs; jobs.write_data({DATA!r})")
        with started(hosts, ALL, ALONE, host="store") as clients:
            assert errors_of(clients) == {}
        yield hosts
    finally:
        hosts.stop()


def python(hosts, name, program):
    return hosts.run(name, sys.executable, "-c", program)


@contextmanager
def started(hosts, names, results, *options, host="client"):
    """The processes that run these jobs. The command line opens a client, so it has its own."""
    groups = [[name for name in names if (name == jobs.COMMAND) == own] for own in (False, True)]
    words = sys.executable, "-m", "tests.hosts.jobs", DATA, results
    with (hosts.folder / "jobs.log").open("a") as log:
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        commands = [hosts.command(host, *words, *group, *options) for group in groups if group]
        yield [subprocess.Popen(command, **streams) for command in commands]


def errors_of(clients):
    reports = [json.loads(client.communicate(timeout=PATIENCE)[0]) for client in clients]
    return {name: error for report in reports for name, error in report.items()}


def on_cluster(hosts, results, fault=None, names=ALL):
    """The errors of the jobs, which meet ``fault`` halfway. Another result is an error too."""
    options = f"--scheduler={services.SCHEDULER}", f"--expected={ALONE}"
    options += ("--pause",) * bool(fault)
    with started(hosts, names, f"{BUCKET}/{results}", *options) as clients:
        if fault:
            assert [client.stdout.readline() for client in clients] == ["halfway\n"] * len(clients)
            for client in clients:
                print(file=client.stdin, flush=True)
            fault()
        return errors_of(clients)


@pytest.fixture
def whole(hosts):
    """The test bed, whose workers are replaced after a test that harms them."""
    yield hosts
    services.start_workers(hosts)


def test_the_hosts_are_apart_and_have_no_way_out(hosts):
    for name in hosts.running():
        routes = [line.split()[0] for line in hosts.run(name, "ip", "route").splitlines()]
        assert routes == ["192.0.2.0/24"] * (name != "switch")
    hosts.run("worker1", "touch", "mine")
    assert "mine" in hosts.run("worker1", "ls")
    assert "mine" not in hosts.run("worker2", "ls")
    assert not (hosts.disk / "mine").exists()
    connect = (
        "import socket, time; start = time.monotonic(); "
        f"socket.create_connection(('store', {services.S3_PORT})); print(time.monotonic() - start)"
    )
    assert float(python(hosts, "client", connect)) >= 2 * services.DELAY


def test_results_are_those_of_one_process(hosts):
    assert on_cluster(hosts, "calm") == {}


def test_a_link_is_cut_for_a_minute(whole):
    def cut():
        whole.cut("worker1")
        time.sleep(60)
        whole.mend("worker1")

    assert on_cluster(whole, "cut", cut) == {}


def test_a_link_is_cut_while_rows_are_shuffled(whole):
    words = sys.executable, "-m", "tests.hosts.shuffle", services.SCHEDULER
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    client = subprocess.Popen(whole.command("client", *words), **streams)
    assert client.stdout.readline() == "halfway\n"
    whole.cut("worker1")
    assert client.communicate("\n", PATIENCE)[0] == "delivered\n"


def test_a_host_goes_for_good(whole):
    assert on_cluster(whole, "gone", lambda: whole.destroy("worker2")) == {}


def test_the_store_refuses_requests_for_ten_seconds(hosts):
    def refuse():
        services.set_refusing(hosts, True)
        time.sleep(10)
        services.set_refusing(hosts, False)

    errors = on_cluster(hosts, "refused", refuse)
    for name, error in errors.items():
        assert re.search("reduce your request rate|Service Unavailable", error), name
    assert on_cluster(hosts, "refused", names=list(errors)) == {}  # from their checkpoints


def test_more_attempts_outlast_a_refusal(hosts):
    program = (
        "import s3fs; store = s3fs.S3FileSystem(); print(flush=True); "
        f"print(store.info('{DATA}/ECM/part.0.parquet')['type'])"
    )
    command = hosts.command("client", "AWS_MAX_ATTEMPTS=10", sys.executable, "-c", program)
    services.set_refusing(hosts, True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        client.stdout.readline()
        time.sleep(20)  # longer than the default five attempts can take
        services.set_refusing(hosts, False)
        assert client.stdout.read() == "file\n"


def test_a_full_disk_is_named(whole):
    filler = whole.disk_of("worker3") / "filler"
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(filler).free)
    [error] = on_cluster(whole, "full", names=["EVCLUS-pairs"]).values()
    assert re.search(rf"worker tcp://192.0.2.6:\d+ .* in {whole.disk}/.*No space left", error)
    filler.unlink()
    assert on_cluster(whole, "full", names=["EVCLUS-pairs"]) == {}
