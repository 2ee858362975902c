"""What runs on the hosts: a Dask cluster with an S3 store, or SLURM."""

import json
import secrets
import subprocess
import sys
from pathlib import Path

from deploy.testbed.hosts import ADDRESSES, Hosts, require, wait_until

WORKERS = ("worker1", "worker2", "worker3")
NODES = WORKERS[:2]
SCHEDULER, S3_PORT, BUCKET = f"tcp://{ADDRESSES['scheduler']}:8786", 8333, "bucket"
# Each way, so a round trip takes as long as one across a continent.
DELAY = 0.025

STORE_PROGRAMS = {"weed": "conda-forge's seaweedfs"}
SLURM_PROGRAMS = {name: f"Debian's {name}" for name in ("slurmctld", "slurmd")}
SLURM_PROGRAMS["sbatch"] = "Debian's slurm-client"

_DASK = sys.executable, "-m", "dask"
_NO_PAGES = "--no-dashboard", "--dashboard-address=127.0.0.1:0"
# SeaweedFS must write sockets in /tmp, so its disk goes there. That may hide its program, which
# is opened first.
_WEED = 'exec 3<"$(command -v weed)" && mount --bind . /tmp && cd /tmp && exec /proc/self/fd/3'
_MAKE_BUCKET = f"import s3fs; s3fs.S3FileSystem().mkdir('{BUCKET}')"

# Only the test bed's hosts reach these daemons, so they need no MUNGE. The nodes claim more cores
# than the machine may have, and nothing touches the machine's control groups.
_SLURM_CONF = """
ClusterName=testbed
SlurmctldHost=scheduler
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation={disk}/state
SlurmdSpoolDir={disk}
SlurmctldPidFile={disk}/slurmctld.pid
SlurmdPidFile={disk}/slurmd.pid
NodeName={nodes} CPUs=2 RealMemory=8192
PartitionName=batch Nodes=ALL Default=YES State=UP
"""


def start_dask(hosts: Hosts, *, cold: bool = False, delay: float = DELAY) -> None:
    """With ``cold``, no host finds the kernels that were compiled on the machine."""
    require(STORE_PROGRAMS)
    key, secret = secrets.token_hex(10), secrets.token_hex(20)
    settings = {
        "ENDPOINT_URL": f"http://{ADDRESSES['store']}:{S3_PORT}",
        "ACCESS_KEY_ID": key,
        "SECRET_ACCESS_KEY": secret,
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    environment = {f"AWS_{name}": value for name, value in settings.items()}
    hosts.create(environment | ({"NUMBA_CACHE_DIR": str(hosts.disk / "kernels")} if cold else {}))
    try:
        hosts.add("client", delay=delay)
        _start_store(hosts, key, secret)
        hosts.add("scheduler")
        hosts.start(
            "scheduler", *_DASK, "scheduler", f"--host={ADDRESSES['scheduler']}", *_NO_PAGES
        )
        start_workers(hosts)
        wait_until(lambda: _succeeds(hosts, "store", sys.executable, "-c", _MAKE_BUCKET), "S3")
    except BaseException:
        hosts.stop()
        raise


def start_workers(hosts: Hosts) -> None:
    """Boot the workers' hosts, anew if they are running, and wait until the workers have joined."""

    def joined(name: str) -> int:
        log = hosts.folder / f"{name}.log"
        return log.read_text().count("Registered to:") if log.exists() else 0

    before = {name: joined(name) for name in WORKERS}
    for name in WORKERS:
        if name in hosts.running():
            hosts.destroy(name)
        hosts.add(name)
        options = f"--host={ADDRESSES[name]}", "--nthreads=1", "--memory-limit=2GiB", "--no-nanny"
        hosts.start(name, *_DASK, "worker", SCHEDULER, *options, *_NO_PAGES)
    wait_until(lambda: all(joined(name) > before[name] for name in WORKERS), "the workers")


def set_refusing(hosts: Hosts, refusing: bool) -> None:
    """Have the store answer every request with "503 Slow Down", or serve again."""
    flag = hosts.disk_of("store") / "refusing"
    flag.touch() if refusing else flag.unlink(missing_ok=True)


def _start_store(hosts: Hosts, key: str, secret: str) -> None:
    hosts.add("store", disk="4G")
    keys, actions = {"accessKey": key, "secretKey": secret}, ["Admin", "Read", "Write", "List"]
    identities = {"identities": [{"name": "evdist", "credentials": [keys], "actions": actions}]}
    (hosts.disk_of("store") / "store.json").write_text(json.dumps(identities))
    options = "-dir=. -ip=127.0.0.1 -volume.max=0 -master.volumeSizeLimitMB=64"
    options += " -master.telemetry=false"
    options += f" -s3 -s3.port={S3_PORT} -s3.config=store.json -s3.iam=false -s3.port.iceberg=0"
    hosts.start("store", "unshare", "--mount", "sh", "-c", f"{_WEED} server {options}")
    gateway = Path(__file__).with_name("gateway.py")
    hosts.start("store", sys.executable, gateway, ADDRESSES["store"], S3_PORT)


def start_slurm(hosts: Hosts) -> None:
    """A controller, two nodes, and the client as their login node. They share a home folder."""
    require(SLURM_PROGRAMS)
    conf = hosts.folder / "slurm.conf"
    hosts.create({"SLURM_CONF": str(conf), "HOME": str(hosts.shared)})
    try:
        conf.write_text(_SLURM_CONF.format(disk=hosts.disk, nodes=",".join(NODES)))
        conf.with_name("cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # which stays unused
        for name in ("client", "scheduler", *NODES):
            hosts.add(name)
        hosts.start("scheduler", "slurmctld", "-D")
        for name in NODES:
            hosts.start(name, "slurmd", "-D")
        idle = "sinfo", "--noheader", "--states=idle", "--responding", "--format=%D"
        wait_until(lambda: _succeeds(hosts, "client", "sinfo"), "slurmctld", 60)
        wait_until(lambda: hosts.run("client", *idle).strip() == str(len(NODES)), "the nodes", 60)
    except BaseException:
        hosts.stop()
        raise


def _succeeds(hosts: Hosts, name: str, *words: object) -> bool:
    return not subprocess.run(hosts.command(name, *words), capture_output=True).returncode
