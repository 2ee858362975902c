#!/usr/bin/env python3
"""Run `dask scheduler` and `dask worker` on this machine, with TLS, until Ctrl-C or SIGTERM.

Only holders of FOLDER/cluster.pem are let in. It is made at the start, and deleted at the end.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, Security

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Dask's web pages show logs and tasks to anyone, even under --no-dashboard.
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def size(text: str) -> str:
    if text != "auto" and parse_bytes(text) < parse_bytes("400MiB"):
        raise argparse.ArgumentTypeError(f"a worker needs 400MiB or more, such as 4GiB; got {text}")
    return text


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", metavar="FOLDER", type=Path, help="gets cluster.pem and scheduler.json")
    add("--workers", type=count, default=2, help="processes (default: 2)")
    add("--threads", type=count, help="of each worker (default: a share of the cores)")
    add("--memory", type=size, default="auto", help="of each worker, such as 4GiB")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, default=8786, help="the scheduler's; 0 is any (default: 8786)")
    add("--dashboard", type=int, metavar="PORT", help="serve it on 127.0.0.1, with no password")
    return parser.parse_args()


class Children(ExitStack):
    """Python processes, which are stopped in the reverse order of their start."""

    def start(self, *arguments: str) -> subprocess.Popen:
        # In a session of its own, a child gets no Ctrl-C out of turn.
        child = subprocess.Popen(
            [sys.executable, "-m", *arguments], stdout=sys.stderr, start_new_session=True
        )
        self.callback(self._stop, child)
        return child

    @staticmethod
    def _stop(child: subprocess.Popen) -> None:
        child.terminate()
        try:
            child.wait(20)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def wait_until(ready: Callable[[], bool], child: subprocess.Popen, name: str) -> None:
    while not ready():
        if child.poll() is not None:
            sys.exit(f"The {name} did not start. The log above says why.")
        time.sleep(0.1)


def leave(*_: object) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second one must not cut the clean-up short
    sys.exit()


def run(options: argparse.Namespace, children: Children) -> int:
    pem, contact = (options.folder.resolve() / name for name in ("cluster.pem", "scheduler.json"))
    for file in (pem, contact):
        if file.exists():
            sys.exit(f"{file} exists. Stop the cluster that uses it, or delete it.")
    if options.folder.is_file():
        sys.exit(f"{options.folder} is a file. Name a folder.")
    options.folder.mkdir(0o700, parents=True, exist_ok=True)
    subprocess.run(["sh", Path(__file__).with_name("certificate.sh"), pem], check=True)
    for file in (pem, contact):
        children.callback(file.unlink, missing_ok=True)

    common = [f"--host={options.host}", "--protocol=tls", f"--scheduler-file={contact}"]
    common += [f"--tls-ca-file={pem}", f"--tls-cert={pem}"]
    os.environ["DASK_DISTRIBUTED__WORKER__HTTP__ROUTES"] = "[]"
    if options.dashboard is None:
        os.environ["DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES"] = "[]"
        pages = NO_DASHBOARD
    else:
        pages = [f"--dashboard-address=127.0.0.1:{options.dashboard}"]
    scheduler = children.start("dask", "scheduler", *common, *pages, f"--port={options.port}")
    wait_until(contact.exists, scheduler, "scheduler")

    if children.start("evdist.precompile").wait():
        sys.exit("The kernels did not compile. The log above says why.")
    threads = options.threads or max(1, CPU_COUNT // options.workers)
    shape = [f"--nworkers={options.workers}", f"--nthreads={threads}"]
    shape += [f"--memory-limit={options.memory}"]
    workers = children.start("dask", "worker", *common, *NO_DASHBOARD, *shape)
    security = Security(tls_ca_file=str(pem), tls_client_cert=str(pem))
    with Client(scheduler_file=str(contact), security=security) as client:
        wait_until(lambda: len(client.nthreads()) >= options.workers, workers, "workers")
        print(f"Ready at {client.scheduler.address}, for holders of {pem}", flush=True)
    return scheduler.wait()


if __name__ == "__main__":
    options = read_arguments()
    for number in STOP_SIGNALS:
        signal.signal(number, leave)
    with Children() as children:
        sys.exit(run(options, children))
