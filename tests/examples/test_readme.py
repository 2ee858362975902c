import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from PIL import Image

from evdist.cli import main

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")
WORDS = ["card", "refund", "transfer"]


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    """The README's banking.parquet, with three plain topics."""
    monkeypatch.chdir(tmp_path)
    topics = np.arange(300) % 3
    X = np.eye(16)[topics] + 0.05 * np.random.default_rng(0).normal(size=(300, 16))
    texts = [f"about my {WORDS[topic]} {row}" for row, topic in enumerate(topics)]
    pd.DataFrame({"text": texts, "embedding": list(X.astype("f4"))}).to_parquet("banking.parquet")


def named_words(names):
    return sorted(word for name in names for word in WORDS if word in name)


def test_the_first_example_draws_a_map_with_the_topics_names():
    pyplot.switch_backend("agg")
    exec(re.search(r"(?s)```python\n(.*?)```", README)[1], {})
    written = [text.get_text() for text in pyplot.gca().texts]
    pyplot.close("all")
    assert named_words(written) == WORDS


def test_the_script_writes_the_picture(capsys):
    runpy.run_path(str(ROOT / "examples" / "topics.py"))["main"]("banking.parquet")
    assert "300 texts in 3 topics" in capsys.readouterr().out
    with Image.open("topics.png") as picture:
        assert len(picture.getcolors()) > 10


def test_the_commands_run_as_printed():
    trips = np.random.default_rng(0).normal(size=(300, 2)) + 9 * (np.arange(300) % 6)[:, None]
    pd.DataFrame(trips, columns=["distance", "fare"]).to_parquet("trips.parquet")
    for command in re.findall(r"(?m)^evdist (cluster .*)", README):
        assert not main(shlex.split(command))
    assert pd.read_parquet("clusters.parquet")["label"].nunique() == 6
    assert named_words(pd.read_parquet("topics.parquet")["name"].unique()) == WORDS
