"""Rules of the package's layout that no linter knows."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import evdist

PACKAGE = Path(evdist.__file__).parent


@pytest.mark.parametrize(
    "method",
    [
        "cmeans",
        "communities",
        "density",
        "eknn",
        "enn",
        "evclus",
        "linear",
        "maps",
        "mixture",
        "spreading",
    ],
)
def test_a_method_does_not_ask_where_its_data_lives(method):
    asks = re.compile(r"\.(lazy|uploaded|remote)\b|\b(lazy|uploaded|settle)=")
    sources = list((PACKAGE / method).glob("*.py"))
    assert sources
    assert [path.name for path in sources if asks.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("program", "absent"),
    [
        ("import evdist", "numpy dask numba sklearn polars xarray"),
        ("from evdist import Masses; Masses.bayesian([1.0])", "sklearn zarr"),
        ("from evdist import FCM; FCM(1).fit([[1.0]])", "zarr pyarrow.dataset evdist.neighbors"),
        ("from evdist import FCM; FCM(1).fit([[1.0]])", "polars"),
    ],
)
def test_only_what_is_used_is_imported(program, absent):
    code = f"{program}; import sys; print(sorted(set({absent.split()}) & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_threads_may_first_use_different_methods_at_once():
    code = """
from concurrent.futures import ThreadPoolExecutor
import evdist
names = [name for name in evdist.__all__ if name != "plot"]
print(len(list(ThreadPoolExecutor(len(names)).map(lambda name: getattr(evdist, name), names))))
"""
    found = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert int(found) == len(evdist.__all__) - 1


def test_the_tests_have_a_folder_for_each_of_the_package():
    folders = {own.parent.name for own in PACKAGE.glob("*/__init__.py")}
    assert folders <= {own.parent.name for own in Path(__file__).parent.glob("*/test_*.py")}
