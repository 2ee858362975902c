import re
import shlex
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from evdist.cli import main

NOTEBOOKS = sorted((Path(__file__).parents[2] / "docs" / "notebooks").glob("*.ipynb"))

# What each notebook's prose says of its results, run as one more cell.
CLAIMS = {
    "anomalies": "assert found[39] >= 15 and alarms.mean() > 0.5",
    "labels": """
assert (y >= 0).sum() == 50 and model.score(X[new], truth[new]) > 0.9
assert held.mean() > 0.96 and outcome.loc["sure", "objects"] > len(new) / 2
""",
    "raster": """
assert valid.sum() == areas["by label"].sum() == 512 * 480
assert (areas["least"] < areas["by label"]).all() and (areas["by label"] < areas["most"]).all()
""",
    "segments": """
assert errors.loc["sure", "mean"] < errors.loc["ambiguous", "mean"] / 2
assert segmented["segment"].isna().sum() == errors.loc["ambiguous", "size"]
""",
    "topics": """
assert errors.loc["sure", "mean"] < errors.loc["ambiguous", "mean"] / 2
assert len(pd.read_parquet("topics.parquet")) == len(posts) and names[0] in page.html
assert not distinct["text"].duplicated().any() and 0 < len(copies) < len(posts) / 10
(new,) = updated.new_clusters_
assert "graph" in batch_names[new]
assert (batch["team"][updated.labels_ == new] == "sparse.csgraph").mean() > 0.8
answered = outcome.loc["known", True]
# A true rate of 5% gives over 9 errors in 100 answers about once in 35 samples.
assert answered["texts"] > 50 and answered["wrong"] <= 9
""",
    "dissimilarities": """
assert set(verdicts.query("status == 'ambiguous'").index) == {"Poland", "Ukraine"}
assert set(verdicts["status"][["Eswatini", "Malaysia"]]) == {"outlier"}
labels = verdicts["label"][["Chad", "France", "India", "Russia"]]
assert labels.factorize()[0].tolist() == [0, 1, 2, 2]
""",
    "classification": """
zeros, others = outcomes.loc["the unseen 0"], outcomes.loc["digits 1 to 9"]
assert zeros["wrong"] == 0 and zeros["novel"] > zeros["rejected"]
assert others["wrong"] == 1 and round(others.sum() / others["rejected"]) == 8
assert accuracy.round(2).tolist() == [0.95, 0.98]
learnt = EKNNClassifier(5).fit(train[known], train_digits[known]).predict_mass(test)
assert Masses.NOVEL not in learnt.decide(reject=0.3, novelty=0.32)
""",
    "density": """
cities = ["New York City", "Washington", "Philadelphia", "Boston", "Chicago"]
assert describe(model)["largest"][:5].tolist() == cities
assert peaks.index[:4].tolist() == [0, 1, 2, 3] and 4 not in peaks.index
assert degrees.loc["Trenton", [0, 2]].min() > 0.4 and not degrees.loc["Atlantic"].any()
""",
    "remote-cluster": """
assert client.cluster is None  # it took the scheduler of Dask's configuration
assert 0.4 < shares["sure"] < 0.6
assert answer.outliers().all()
""",
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_shows_what_it_says(path, tmp_path, monkeypatch, request):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Commit it without outputs."
    if "remote" in path.stem:
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", request.getfixturevalue("scheduler_address"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))

    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    warned = [output.text for output in outputs if "Warning:" in output.get("text", "")]
    expected = {"segments": "columns are left out", "anomalies": "Found no structure"}.get(
        path.stem
    )
    assert [bool(expected) and expected in text for text in warned] == [True] * bool(expected)

    # The shell commands that the prose shows run on the files that the notebook wrote.
    monkeypatch.chdir(tmp_path)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for command in re.findall(r"(?m)^evdist (\w+ .* --.*)", prose.replace("\\\n", "")):
        assert not main(shlex.split(command)), command
