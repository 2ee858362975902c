"""Hosts: each has its own network, disk, name and processes, in Linux namespaces.

A host sees the machine's root file system read-only, and its own disk at FOLDER/disk. A host called
"switch" holds the bridge that joins the others. No namespace has a name or a file, so a host leaves
nothing behind once its first process ends.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

HOSTS = ("scheduler", "store", "client", "worker1", "worker2", "worker3")
# This range is reserved for examples, by RFC 5737.
ADDRESSES = {name: f"192.0.2.{number}" for number, name in enumerate(HOSTS, 1)}
PROGRAMS = {"ip": "iproute2", "unshare": "util-linux", "nsenter": "util-linux"}

# Arguments: the host's name, FOLDER, and the size of the disk. The shell stays, to reap orphans.
_BOOT = """
set -e
hostname "$1"
ip link set lo up
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/shared" "$2/shared"
mount -t tmpfs -o size="$3" disk "$2/disk"
mount -t tmpfs shm /dev/shm
mount -t sysfs -o ro sysfs /sys
mount -o remount,bind,ro /
echo ready
exec >/dev/null 2>&1
while :; do sleep 1000 & wait; done
"""


class Unavailable(Exception):
    """This machine lacks something that the test bed needs."""


def require(programs: dict[str, str]) -> None:
    """Raise unless the hosts can be made, and these programs, each with its package, are found."""
    if sys.platform != "linux" or os.geteuid():
        raise Unavailable("The test bed needs Linux, and root to make its namespaces.")
    lacking = {name: of for name, of in (PROGRAMS | programs).items() if not shutil.which(name)}
    if lacking:
        needs = "; ".join(f"{name}, from {package}" for name, package in lacking.items())
        raise Unavailable(f"The test bed needs these on the PATH: {needs}.")
    if not os.path.exists("/dev/net/tun"):
        raise Unavailable("The test bed needs /dev/net/tun, to delay the client's link.")


def wait_until(ready: Callable[[], object], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}. The hosts' logs may say why.")
        time.sleep(0.25)


class Hosts:
    """The hosts whose first processes are listed in a folder, which also gets their logs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.disk, self.shared = self.folder / "disk", self.folder / "shared"
        self._environment = self.folder / "environment.json"

    def exists(self) -> bool:
        """Whether a test bed was ever made in the folder."""
        return self._environment.exists()

    def create(self, environment: dict[str, str]) -> None:
        """Make the switch. Programs get this ``environment``, and none of the caller's keys."""
        if self.running():
            raise FileExistsError(f"A test bed is running in {self.folder}. Stop it first.")
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if self.folder.stat().st_uid != os.geteuid():  # its owner could choose what root runs
            raise PermissionError(f"{self.folder} is another user's. Name a new folder.")
        if not self.exists() and any(self.folder.iterdir()):
            raise FileExistsError(f"{self.folder} holds other files. Name a new folder.")
        for folder in (self.disk, self.shared):
            folder.mkdir(exist_ok=True)
        names = {"localhost": "127.0.0.1", **ADDRESSES}
        (self.folder / "hosts").write_text("".join(f"{ip} {own}\n" for own, ip in names.items()))
        own = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        own |= {"HOME": str(self.disk), "TMPDIR": str(self.disk), "LANG": "C.UTF-8"}
        own |= {"OMP_NUM_THREADS": "1"}  # all hosts share the machine's cores
        self._environment.write_text(json.dumps(own | environment))
        self._boot("switch", "1M")
        try:
            self._ip("switch", "link add name bridge0 type bridge", "link set bridge0 up")
        except subprocess.CalledProcessError:
            self.stop()
            raise Unavailable("The test bed needs a kernel with network bridges.") from None

    def add(self, name: str, *, disk: str = "512M", delay: float = 0) -> None:
        """Boot a host and plug it in. Each frame on its link takes ``delay`` seconds."""
        pid = self._boot(name, disk)
        if delay:
            self.start("switch", sys.executable, Path(__file__).with_name("delay.py"), name, delay)
            made = Path(f"/proc/{self._first('switch').pid}/net/dev")
            wait_until(lambda: "eth0:" in made.read_text(), "the delayed link")
            self._ip("switch", f"link set eth0 netns {pid}")
        else:
            self._ip("switch", f"link add name {name} type veth peer name eth0 netns {pid}")
        # A host that boots again keeps its hardware address, which the others remember.
        hardware = f"link set eth0 address 02:00:00:00:00:{HOSTS.index(name) + 1:02x}"
        self._ip(name, hardware, f"address add {ADDRESSES[name]}/24 dev eth0", "link set eth0 up")
        self._ip("switch", f"link set {name} up")
        self.mend(name)

    def cut(self, name: str) -> None:
        """Drop all that a host sends or is sent, and tell neither side."""
        self._on_link(name, f"link set {name} nomaster")

    def mend(self, name: str) -> None:
        self._on_link(name, f"link set {name} master bridge0")

    def destroy(self, name: str) -> None:
        """End a host and its disk, as a power cut would: no connection is closed."""
        self._on_link(name, f"link delete {name}")
        self._kill([name])

    def stop(self) -> None:
        self._kill(self.running())

    def running(self) -> list[str]:
        return [file.stem for file in self.folder.glob("*.pid") if self._find(file.stem)]

    def command(self, name: str, *words: object) -> list[str]:
        """The command that runs these words on a host, in the folder of its disk."""
        enter = ["nsenter", f"--target={self._first(name).pid}", "-m", "-n", "-u", "-p"]
        environment = json.loads(self._environment.read_text())
        settings = [f"{key}={value}" for key, value in environment.items()]
        return [*enter, "env", "-i", f"--chdir={self.disk}", *settings, *map(str, words)]

    def run(self, name: str, *words: object) -> str:
        return subprocess.check_output(self.command(name, *words), text=True)

    def start(self, name: str, *words: object) -> None:
        """Leave a program running. It writes to FOLDER/NAME.log."""
        with (self.folder / f"{name}.log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            subprocess.Popen(self.command(name, *words), start_new_session=True, **streams)

    def disk_of(self, name: str) -> Path:
        """A host's disk, as the machine reaches it."""
        return Path(f"/proc/{self._first(name).pid}/root{self.disk}")

    def _boot(self, name: str, disk: str) -> int:
        if self._find(name):
            raise FileExistsError(f"The host {name} is running.")
        command = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount", "--mount-proc"]
        command += ["--propagation=private", "sh", "-c", _BOOT, "-", name, self.folder, disk]
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        boot = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True, **streams)
        with boot.stdout:
            if (said := boot.stdout.readline().decode().strip()) != "ready":
                raise Unavailable(f"The host {name} could not be made: {said}")
        [first] = psutil.Process(boot.pid).children()
        (self.folder / f"{name}.pid").write_text(f"{first.pid} {_pid_namespace(first.pid)}")
        return first.pid

    def _find(self, name: str) -> psutil.Process | None:
        """A host's first process. Its number alone could by now be another's."""
        with suppress(OSError, psutil.Error):
            pid, namespace = (self.folder / f"{name}.pid").read_text().split()
            first = psutil.Process(int(pid))
            if _pid_namespace(first.pid) == namespace and str(self.folder) in first.cmdline():
                return first
        return None

    def _first(self, name: str) -> psutil.Process:
        if not (first := self._find(name)):
            raise ProcessLookupError(f"No host {name} is running in {self.folder}.")
        return first

    def _kill(self, names: Iterable[str]) -> None:
        """With a host's first process, the kernel ends all its others."""
        firsts = [self._first(name) for name in names]
        for first in firsts:
            first.kill()
        psutil.wait_procs(firsts, timeout=30)

    def _on_link(self, name: str, line: str) -> None:
        """Change the switch's end of a host's link, which goes with the host."""
        self._first(name)
        self._ip("switch", line)

    def _ip(self, name: str, *lines: str) -> None:
        command = ["nsenter", f"--target={self._first(name).pid}", "--net", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)


def _pid_namespace(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/ns/pid")
