"""Separate hosts on this machine: a Dask scheduler, three workers, an S3 store and a client.

Run it as root, in a clone: python -m deploy.testbed FOLDER start
"""

import argparse
import subprocess
import sys
from pathlib import Path

from deploy.testbed import services
from deploy.testbed.hosts import HOSTS, Hosts, Unavailable


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m deploy.testbed", description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="gets the hosts' logs")
    add = parser.add_subparsers(dest="action", required=True).add_parser
    kinds = add("start", help="start the hosts").add_mutually_exclusive_group()
    kinds.add_argument("--cold", action="store_true", help="with no kernel compiled")
    kinds.add_argument("--slurm", action="store_true", help="with SLURM, in place of Dask and S3")
    add("stop", help="end the hosts and all that runs on them")
    run = add("run", help="run a command on a host")
    faults = {"cut": "cut a host's link", "mend": "mend it", "destroy": "end a host for good"}
    for own in (run, *(add(name, help=text) for name, text in faults.items())):
        own.add_argument("host", choices=HOSTS)
    run.add_argument("words", nargs=argparse.REMAINDER)
    add("refuse", help="have the store refuse all requests")
    add("serve", help="have it serve again")
    options = parser.parse_args()
    if options.action == "run" and not options.words:
        run.error("name a command after the host")
    return options


def main(options: argparse.Namespace) -> int:
    hosts = Hosts(options.folder)
    if options.action != "start" and not hosts.exists():
        raise FileNotFoundError(f"No test bed was started in {hosts.folder}.")
    if options.action == "run":
        return subprocess.call(hosts.command(options.host, *options.words))
    if options.action == "start" and options.slurm:
        services.start_slurm(hosts)
        print("Ready. The host client can submit jobs.")
    elif options.action == "start":
        services.start_dask(hosts, cold=options.cold)
        print(f"Ready. The host client reaches {services.SCHEDULER} and s3://{services.BUCKET}.")
    elif options.action == "stop":
        hosts.stop()
    elif options.action in ("refuse", "serve"):
        services.set_refusing(hosts, options.action == "refuse")
    else:
        getattr(hosts, options.action)(options.host)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(read_arguments()))
    except (Unavailable, OSError) as error:
        sys.exit(str(error))
