"""Kernels are compiled ahead, and are found where nothing can be written."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evdist

PACKAGE = Path(evdist.__file__).parent
# Run a command with the working folder mounted read-only.
READ_ONLY = [
    "unshare",
    "-rm",
    "sh",
    "-c",
    'mount --bind -r "$PWD" "$PWD" && cd "$PWD" && "$@"',
    "-",
]
PROGRAM = """
import sys
import numba
from evdist.compiled.jit import kernel
from evdist.compiled.cache import cached_like_kernels

@kernel
def ours(x):
    return x + 1

with cached_like_kernels():
    @numba.njit(cache=True)
    def theirs(x):
        return x + 2

    @numba.vectorize(cache=True)
    def each(x):
        return x + 3

for x in map(eval, sys.argv[1:]):
    print(ours(x), theirs(x), each(x), len(ours.stats.cache_misses), len(theirs.stats.cache_misses))
"""


def kernels_called_from_python():
    """The name of each kernel that is used outside compiled code, with its module."""
    kernels, used = set(), set()
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.parse(path.read_text("utf-8")).body:
            marks = set(map(ast.unparse, getattr(node, "decorator_list", ())))
            if "kernel" in marks:
                kernels.add((module, node.name))
            elif not marks & {"inlined", "inlined_loop"}:
                for part in ast.walk(node):
                    name = getattr(part, "id", getattr(part, "attr", ""))
                    used.add((module, name) if name.startswith("_") else name)
    return {(module, name) for module, name in kernels if {(module, name), name} & used}


def test_precompile_runs_every_kernel():
    # In a new process, a kernel has a signature only once it has run.
    kernels = [f"{module}:{name}" for module, name in kernels_called_from_python()]
    assert len(kernels) > 30
    program = (
        "from pkgutil import resolve_name; from evdist.precompile import main; main(); "
        f"print([name for name in {kernels} if not resolve_name(name).signatures])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines()[-1] == "[]"


def test_kernels_are_read_from_a_read_only_folder(tmp_path):
    tree = tmp_path / "tree"
    tree.mkdir()
    if not shutil.which("unshare") or subprocess.run([*READ_ONLY, "true"], cwd=tree).returncode:
        pytest.skip("this system gives no mount namespace")
    (tree / "program.py").write_text(PROGRAM)

    def run(prefix, home, *values):
        environment = {**os.environ, "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
        command = [*prefix, sys.executable, "program.py", *values]
        return subprocess.check_output(command, cwd=tree, env=environment, text=True).splitlines()

    assert run([], tree, "1") == ["2 3 4 1 1"]
    # An integer is found. A float is compiled, and kept if the user's own cache is writable.
    for home in (tree, tmp_path):
        assert run(READ_ONLY, home, "1", "0.5") == ["2 3 4 0 0", "1.5 2.5 3.5 1 1"]
    assert run(READ_ONLY, tmp_path, "1", "0.5") == ["2 3 4 0 0", "1.5 2.5 3.5 0 0"]


def test_another_release_does_not_use_the_kernels(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def misses(version):
        program = f"import evdist; evdist.__version__ = '{version}'; import program"
        command = [sys.executable, "-c", program, "1"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()[3]

    assert [misses(version) for version in "112"] == ["1", "0", "1"]
