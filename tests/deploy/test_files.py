"""What can be checked of the deployment files with no container engine and no SLURM."""

import configparser
import json
import runpy
import shlex
import subprocess
from pathlib import Path

import psutil
import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_secrets_are_private_new_and_kept(tmp_path):
    def made(name):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        subprocess.run([DEPLOY / "secrets.sh", folder], check=True)
        assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o600}
        return {file.name: file.read_text() for file in folder.iterdir()}

    first, other = made("first"), made("other")
    assert made("first") == first
    assert not set(first.values()) & set(other.values())
    clients = configparser.ConfigParser()
    clients.read_string(first["aws-credentials"])
    [identity] = json.loads(first["store.json"])["identities"]
    assert [list(keys.values()) for keys in identity["credentials"]] == [
        list(clients["default"].values())
    ]


def test_compose_publishes_only_the_notebook_on_loopback():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert published == {"notebook": ["127.0.0.1:8888:8888"]}


def test_slurm_jobs_get_a_private_certificate(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    slurm_cluster = runpy.run_path(DEPLOY / "slurm.py")["slurm_cluster"]
    loopback = next(name for name in psutil.net_if_addrs() if name.startswith("lo"))
    with slurm_cluster(interface=loopback) as cluster:
        words = shlex.split(cluster.job_script().splitlines()[-1])
        assert cluster.scheduler_address.startswith("tls://")
        assert cluster.scheduler_address in words
        key = Path(words[words.index("--tls-key") + 1])
        assert (key.parent, key.stat().st_mode & 0o777) == (tmp_path, 0o600)
