"""The kernels' cache never gives wrong code, and its faults cost only a compilation."""

import errno
import os
import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import numba
import pytest

import evdist
from evdist import upstream
from evdist.compiled.sources import digest_of

FILES = {
    "tiny_constants": "STEP = 1\nFAR = 0\n",
    "tiny_fields": """
from typing import NamedTuple

class Pair(NamedTuple):
    a: int
    b: int
""",
    "tiny_helpers": """
from numba.extending import intrinsic
from evdist.compiled.jit import inlined, inlined_loop

@intrinsic
def zero(typer, x):
    return x(x), lambda context, *_: context.get_constant(x, 0)

@inlined_loop
def times(x):
    return 10 * x + zero(x)

@inlined
def outer(x):
    return times(x) + 100
""",
    "tiny_kernels": """
import tiny_constants
from tiny_constants import STEP
from tiny_helpers import outer
from evdist.compiled.jit import kernel

@kernel
def compute(pair):
    return outer(pair.a) + STEP + tiny_constants.FAR
""",
}


class Program:
    """A kernel in a folder. Each run imports it anew, as another process would."""

    def __init__(self, folder):
        self.folder = folder
        for name, text in FILES.items():
            (folder / f"{name}.py").write_text(text)

    def edit(self, name, old, new):
        file = self.folder / f"{name}.py"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def start(self):
        self.forget()
        invalidate_caches()
        return import_module("tiny_kernels").compute, import_module("tiny_fields").Pair(a=2, b=3)

    def run(self, started=None):
        """The kernel's answer, and whether it was compiled."""
        compute, pair = started or self.start()
        return compute(pair), bool(compute.stats.cache_misses)

    def forget(self):
        for name in FILES:
            sys.modules.pop(name, None)

    def files(self):
        return sorted(self.folder.rglob("tiny_kernels.compute.*"))


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    yield (program := Program(tmp_path))
    program.forget()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("tiny_helpers", "+ 100", "+ 200"), 221),
        (("tiny_helpers", "10 * x", "20 * x"), 141),
        (("tiny_helpers", "(x, 0)", "(x, 5)"), 126),
        (("tiny_constants", "STEP = 1", "STEP = 2"), 122),
        (("tiny_constants", "FAR = 0", "FAR = 7"), 128),
        (("tiny_fields", "a: int\n    b: int", "b: int\n    a: int"), 121),
    ],
)
def test_a_change_in_another_file_compiles_the_kernel_again(change, expected, program):
    assert [program.run(), program.run()] == [(121, True), (121, False)]
    program.edit(*change)
    assert [program.run(), program.run()] == [(expected, True), (expected, False)]


def test_a_process_that_imported_the_old_source_leaves_no_old_code(program):
    old = program.start()
    program.edit("tiny_helpers", "+ 100", "+ 200")
    assert program.run(old) == (121, True)
    assert program.run() == (221, True)


def test_two_processors_that_write_at_once_keep_their_own_code(program, monkeypatch):
    describe, replace, processor = upstream.describe_target, Path.replace, ["first"]
    monkeypatch.setattr(upstream, "describe_target", lambda *own: (describe(*own), *processor))

    def overtaken(draft, path):
        """The second compiles and writes while the first is in the middle of its write."""
        monkeypatch.setattr(Path, "replace", replace)
        processor[0] = "second"
        assert program.run() == (121, True)
        written.update({file: file.read_bytes() for file in program.files() if file != draft})
        return replace(draft, path)

    written = {}
    monkeypatch.setattr(Path, "replace", overtaken)
    assert program.run() == (121, True)
    [(second, code)] = written.items()
    assert (len(program.files()), second.read_bytes()) == (2, code)
    second.unlink()
    processor[0] = "first"
    assert program.run() == (121, False)
    processor[0] = "second"
    assert program.run() == (121, True)


def test_a_failed_write_ends_nothing_and_leaves_no_old_code_in_use(program, monkeypatch):
    def full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    program.run()
    before = program.files()
    program.edit("tiny_constants", "STEP = 1", "STEP = 2")
    monkeypatch.setattr(Path, "write_bytes", full)
    assert [program.run(), program.run()] == [(122, True)] * 2
    assert program.files() == before


def test_a_damaged_file_is_replaced(program):
    program.run()
    [file] = program.files()
    for damaged in b"", file.read_bytes()[:-9]:
        file.write_bytes(damaged)
        assert [program.run(), program.run()] == [(121, True), (121, False)]


def test_the_key_names_the_processor():
    codegen = numba.njit(lambda: 1).targetctx.codegen()
    assert codegen._get_host_cpu_name() in str(upstream.describe_target((numba.int64,), codegen))


def test_every_process_takes_the_same_digest_of_a_real_kernel():
    from evdist.cmeans.kernels import pass_sums

    code = (
        "from evdist.cmeans.kernels import pass_sums; from evdist.compiled import sources; "
        "print(sources.digest_of(pass_sums).hex())"
    )
    folder, environment = Path(evdist.__file__).parents[1], os.environ | {"PYTHONHASHSEED": "7"}
    other = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment)
    assert other.decode().strip() == digest_of(pass_sums).hex()
