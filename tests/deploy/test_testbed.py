"""How the test bed answers mistakes. No host is made here: .ci/hosts does that, as root."""

import os
import subprocess
import sys

import pytest

from deploy.testbed import __main__ as command_line
from deploy.testbed.hosts import Hosts, Unavailable


@pytest.fixture
def booted(monkeypatch):
    """The names of the hosts that would be running."""
    names = []
    monkeypatch.setattr(Hosts, "_boot", lambda _, name, disk: names.append(name))
    monkeypatch.setattr(Hosts, "_ip", lambda *_: None)
    monkeypatch.setattr(Hosts, "stop", lambda _: names.clear())
    return names


@pytest.fixture
def bed(tmp_path, monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["testbed", str(tmp_path), *words])
        return command_line.main(command_line.read_arguments())

    return run


def test_a_folder_of_other_files_is_left_as_it_is(tmp_path, booted):
    (tmp_path / "hosts").write_text("mine")
    with pytest.raises(FileExistsError, match="holds other files"):
        Hosts(tmp_path).create({})
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"hosts": "mine"}


def test_another_users_folder_is_refused(tmp_path, booted, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(PermissionError, match="another user's"):
        Hosts(tmp_path).create({})


def test_a_test_beds_folder_serves_again(tmp_path, booted):
    for _ in range(2):
        Hosts(tmp_path / "new").create({})
    assert booted == ["switch", "switch"]


def test_a_kernel_without_bridges_is_named_and_no_host_stays(tmp_path, booted, monkeypatch):
    def fail(*_):
        raise subprocess.CalledProcessError(2, "ip")

    monkeypatch.setattr(Hosts, "_ip", fail)
    with pytest.raises(Unavailable, match="bridges"):
        Hosts(tmp_path).create({})
    assert booted == []


@pytest.mark.parametrize("words", [["stop"], ["run", "client", "true"], ["refuse"]])
def test_a_mistyped_folder_is_named(bed, words):
    with pytest.raises(FileNotFoundError, match="No test bed was started"):
        bed(*words)


@pytest.mark.parametrize("action", ["cut", "mend", "destroy"])
def test_a_host_that_is_gone_is_named(tmp_path, booted, bed, action):
    Hosts(tmp_path).create({})
    with pytest.raises(ProcessLookupError, match="No host worker2"):
        bed(action, "worker2")


def test_run_needs_a_command(bed, capsys):
    with pytest.raises(SystemExit):
        bed("run", "client")
    assert "name a command" in capsys.readouterr().err
