import copy

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import scipy.sparse
import xarray
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer

import evdist
from evdist import ECM, EVCLUS, FCM, GraphClustering, TableEncoder
from evdist.base.estimator import suggested_counts
from evdist.reporting import levels, page, report, table
from tests.reporting.pages import HOSTILE, cells_of, contents_of, make_posts

XY = ["x", "y"]


@pytest.fixture(scope="module")
def posts():
    return make_posts()


@pytest.fixture(scope="module")
def model(posts):
    return ECM(4, random_state=0).fit(posts[XY])


def held(*arguments, **options):
    return contents_of(report(*arguments, **options).html)


def map_accuracy(contents):
    """The share of the rows whose nearest neighbour on the map has their label."""
    points = np.array([contents["x"], contents["y"]], float).T
    labels = np.array(contents["levels"][contents["chosen"]]["labels"])
    distances = cdist(points, points) + np.diag(np.full(len(points), np.inf))
    return np.mean(labels[np.nanargmin(np.nan_to_num(distances, nan=9), axis=1)] == labels)


def test_a_sample_is_bounded_and_the_figures_are_of_all_rows(model, posts):
    found, partition = held(model, posts, sample_size=100), model.partition_
    [level], numbers = found["levels"], np.array(found["numbers"])
    assert 100 < len(numbers) <= 100 + 4 * 3 + 2 * levels.EXTREME_ROWS
    assert f"{len(numbers)} of the 600 rows: a random sample of 100" in found["notes"][0]
    assert cells_of(found)["text"].tolist() == posts["text"][numbers].tolist()
    assert level["labels"] == model.labels_[numbers].tolist()
    assert level["statuses"] == partition.to_frame()["status"].cat.codes[numbers].tolist()
    counts = partition.summary()[["sure", "ambiguous", "outliers"]].to_numpy()
    assert [cluster["counts"] for cluster in level["clusters"]] == counts.tolist()
    assert numbers[level["ambiguous"]].tolist() == partition.most_ambiguous(50).index.tolist()
    assert {0, 1, 2} <= set(numbers[level["outliers"]])
    for cluster in level["clusters"]:
        assert model.labels_[numbers[cluster["examples"]]].tolist() == [cluster["label"]] * 3
    assert map_accuracy(found) > 0.85


def test_each_suggested_level_is_named_and_the_users_names_are_for_the_models_own(posts):
    model = GraphClustering(random_state=0).fit(posts[XY])
    made = report(model, posts, columns=["text"], names={1: "mine"})
    found = contents_of(made.html)
    assert tuple(level["n_clusters"] for level in found["levels"]) == suggested_counts(model)
    for level in found["levels"]:
        cut = model.cut(count := level["n_clusters"])
        names = evdist.describe(cut.partition_, posts[["text"]]).names.tolist()
        if count == model.n_clusters_:
            names[1] = "mine"
            assert made.description.names.tolist() == names
        assert level["labels"] == cut.labels_.tolist()
        clusters = pd.DataFrame(level["clusters"][:count])
        assert clusters["name"].tolist() == names
        assert clusters["stability"].tolist() == pytest.approx(cut.stability_, abs=1e-3)
    assert found["levels"][found["chosen"]]["n_clusters"] == model.n_clusters_
    assert map_accuracy(found) > 0.9


@pytest.mark.parametrize("columns", [["text"], []])
def test_no_other_column_leaks(model, posts, columns):
    posts = posts.set_axis(pd.Index([f"person{row}" for row in range(600)], name="who"))
    hidden = ["confidential", "hush", "secret", "person5", "averages", f"{posts['x'].iloc[5]:.7g}"]
    by_default, chosen = (str(held(model, posts, columns=own)) for own in (None, columns))
    assert [word for word in hidden if word in by_default] == hidden
    assert [word for word in hidden if word in chosen] == []
    assert held(model, posts, columns=["who", *columns])["columns"] == ["who", *columns]


def test_a_lazy_table_gives_the_page_of_one_in_memory(posts, client, tmp_path):
    posts = posts.assign(vector=list(posts[XY].to_numpy()))[["text", "vector"]]
    for part, rows in enumerate(np.split(np.arange(600), [150, 400])):
        posts.iloc[rows].to_parquet(tmp_path / f"{part}.parquet", index=False)
    lazy, init = dd.read_parquet(tmp_path), [[0, 0], [6, 0], [0, 30], [6, 30]]
    pages = [
        held(FCM(4, init=init).fit(own["vector"]), own, sample_size=50) for own in (lazy, posts)
    ]
    assert pages[0]["columns"] == ["text"]
    assert pages[0] == pages[1]


@pytest.mark.parametrize(
    "convert", [pa.table, polars.DataFrame, lambda own: dd.from_pandas(own, 3)]
)
def test_other_libraries_tables(model, posts, convert):
    assert held(model, convert(posts), sample_size=50) == held(model, posts, sample_size=50)


def test_the_map_is_of_what_the_model_took(posts):
    points, text = posts[XY].to_numpy(), posts["text"]
    holed = posts[XY].assign(kind=text.str.contains("rome"), x=posts["x"].mask(posts.index == 5))
    sparse, distances = scipy.sparse.csr_array(points), cdist(points, points)
    cube = xarray.DataArray(points.reshape(20, 30, 2), {"band": XY}, ["row", "column", "band"])
    fcm = lambda **options: FCM(4, random_state=0, **options)  # noqa: E731
    cases = [
        (fcm().fit(points), points, None),
        (fcm().fit(points), da.from_array(points, (200, 2)), None),
        (fcm().fit(points), text, points),
        (fcm(feature_dim="band").fit(cube), cube, None),
        (fcm().fit(points).partition_, text, sparse),
        (fcm(missing="ignore").fit(holed[XY]), holed, None),
        (evdist.make_pipeline(TableEncoder(), fcm()).fit(holed), holed, None),
        (evdist.make_pipeline(TfidfVectorizer(min_df=2), fcm()).fit(text), posts, text),
        (EVCLUS(2, metric="precomputed", random_state=0).fit(distances), text, distances),
    ]
    for model, shown, X in cases:
        assert map_accuracy(held(model, shown, X=X, sample_size=200)) > 0.85, model


def test_rows_with_no_cluster_no_place_and_odd_values():
    model = FCM(2, init=[[0], [9]], missing="ignore").fit([[0], [9], [np.nan], [8]])
    partition = model.partition_.with_names([HOSTILE, "dog"])
    odd = {
        "when": pd.to_datetime(["2024-05-06", None] * 2),
        7: [12345678901.0, np.nan, 0.25, np.inf],
    }
    odd["raw"] = pd.array([b"\x00\x01", "\u2028", None, [1, "a"]], object)
    found = held(partition, pd.DataFrame(odd), coordinates=[[0, 0], [1, 1], [np.nan, 0], [2, 1]])
    clusters = pd.DataFrame(found["levels"][0]["clusters"])
    assert clusters["name"].tolist() == [HOSTILE, "dog", "No cluster"]
    assert clusters["label"].tolist() == [0, 1, -1]
    assert (found["x"][2], found["notes"][1]) == (None, "Rows with no place on the map: 1.")
    assert cells_of(found)["7"].tolist() == ["12345678901", "", "0.25", "inf"]
    assert cells_of(found)["raw"].tolist() == ["(2 bytes)", "\u2028", "", "[1, 'a']"]


def test_a_lone_row_is_in_the_middle(posts):
    found = held(FCM(1).fit(posts[XY][:1]), posts[:1])
    assert (found["x"], found["y"]) == ([0], [0])


def test_long_texts_many_columns_and_many_clusters_are_bounded(model, posts, monkeypatch):
    monkeypatch.setattr(table, "CELL_BYTES", 200_000)
    monkeypatch.setattr(levels, "MAX_DETAILED_CLUSTERS", 2)
    wide = posts.assign(text=posts["text"] * 50, **{f"c{at}": at for at in range(30)})
    found = held(model, wide, coordinates=posts[XY])
    assert 150_000 < len(page.as_json(found["cells"])) <= 200_000
    assert found["notes"][1] == "A row lists 20 of its 34 columns."
    assert sum(bool(own["examples"]) for own in found["levels"][0]["clusters"]) == 2
    assert held(model, np.ones((600, 64)), coordinates=posts[XY])["columns"] == []


def test_the_file_is_whole_or_absent(model, posts, tmp_path, monkeypatch):
    path, options = tmp_path / "report.html", {"coordinates": posts[XY], "sample_size": 10}
    made = report(model, posts, path, **options)
    assert path.read_bytes() == made.html.encode()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        report(model, posts, path, **options)
    made = report(model, posts, path, title="Second", overwrite=True, **options)

    def write_half(filesystem, path, content):
        with filesystem.open(path, "wb") as file:
            file.write(content[:100])
        if content:
            raise OSError("No space left")

    monkeypatch.setattr(type(fsspec.filesystem("file")), "pipe_file", write_half)
    with pytest.raises(OSError, match="No space"):
        report(model, posts, path, overwrite=True, **options)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == made.html.encode()


def test_bad_input_is_refused_before_any_work(model, posts, tmp_path, monkeypatch):
    monkeypatch.delattr(levels, "describe")
    (tmp_path / "folder.html").mkdir()
    cases = [
        ({"model": ECM()}, NotFittedError, "not fitted"),
        ({"model": model.labels_}, TypeError, "must be a clusterer"),
        ({"model": copy.deepcopy(model)}, ValueError, "predict_mass"),
        ({"table": posts[:5]}, ValueError, "table has 5 rows"),
        ({"table": posts[::-1]}, ValueError, "another order"),
        ({"table": posts[["text"]]}, ValueError, "as X, or a map of your own"),
        ({"table": posts[["x", "x"]]}, ValueError, "several columns"),
        ({"columns": ["txt"]}, ValueError, "columns names 'txt'"),
        ({"columns": "text"}, TypeError, "must be a list"),
        ({"names": ["one"]}, ValueError, "1 names for 4"),
        ({"coordinates": np.ones((600, 3))}, ValueError, "2 columns"),
        ({"coordinates": np.ones((6, 2))}, ValueError, "coordinates has 6 rows"),
        ({"coordinates": posts[XY], "X": posts[XY]}, ValueError, "not both"),
        ({"X": posts[XY][::-1]}, ValueError, "another order"),
        ({"sample_size": 0}, ValueError, "sample_size"),
        ({"title": 3}, TypeError, "title"),
        ({"path": tmp_path / "posts.parquet"}, ValueError, "end in .html"),
        ({"path": tmp_path / "absent" / "r.html"}, FileNotFoundError, "no folder"),
        ({"path": tmp_path / "folder.html", "overwrite": True}, IsADirectoryError, "folder"),
    ]
    for change, error, message in cases:
        with pytest.raises(error, match=message):
            report(**{"model": model, "table": posts, **change})
    monkeypatch.setattr(page, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match="extra 'report'"):
        report(model, posts)


def test_words_of_chance_are_no_keywords_and_choose_no_examples(posts):
    words = np.random.default_rng(0).integers(50, size=(len(posts), 6))
    remarks = posts[XY].assign(remark=[" ".join(f"word{k}" for k in own) for own in words])
    made = report(FCM(4, random_state=0).fit(posts[XY]), remarks, coordinates=posts[XY])
    assert len(made.description.keywords) > 0
    assert not made.description.keywords["significant"].any()
    for cluster in contents_of(made.html)["levels"][0]["clusters"]:
        assert cluster["keywords"] == []
        assert cluster["examples"] == made.description.typical.loc[cluster["label"]].index.tolist()


def test_a_wide_table_lists_the_text_that_names_its_clusters(posts):
    wide = pd.DataFrame({f"size{k}": posts["x"] for k in range(25)}).assign(text=posts["text"])
    made = report(FCM(4, random_state=0).fit(posts[XY]), wide, coordinates=posts[XY])
    assert made.description.text_columns == ("text",)
    assert contents_of(made.html)["columns"] == [*wide.columns[:19], "text"]


def test_prices_and_places_keep_their_digits():
    values = pd.DataFrame({"value": [123456.78, 1234567.89, -122.4194155, 1 / 3]})
    found = held(evdist.CredalPartition.from_labels([0, 0, 1, 1]), values, coordinates=np.eye(4, 2))
    assert cells_of(found)["value"].tolist() == [
        "123456.78",
        "1234567.89",
        "-122.4194155",
        "0.3333333",
    ]
