import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.harness import SHARED_DATA
from evdist import ECM, CredalPartition, TableEncoder, describe, make_pipeline
from tests.tables import MIXED


@pytest.fixture(scope="module")
def partition():
    return make_pipeline(TableEncoder(), ECM(3, random_state=0)).fit(MIXED).partition_


def test_the_tables_are_those_of_pandas(partition):
    found, verdicts = describe(partition, MIXED), partition.to_frame()
    groups = MIXED.groupby(verdicts["label"])
    assert found.clusters["size"].tolist() == groups.size().tolist()
    sure = (verdicts["status"] == "sure").groupby(verdicts["label"]).mean()
    assert_allclose(found.clusters["sure"], sure)
    assert found.clusters["confused_with"].equals(partition.summary()["confused_with"])
    assert {"kg", "pet"} <= set(found.traits["column"]) <= set(MIXED) - {"key", "code", "note"}
    for cluster, column, category, inside, overall, effect in found.traits.itertuples():
        values = MIXED[column] if pd.isna(category) else MIXED[column].astype(str) == category
        if values.dtype.kind in "bf":
            assert inside == pytest.approx(values[verdicts["label"] == cluster].mean())
            assert overall == pytest.approx(values.mean())
            assert effect == pytest.approx((inside - overall) / values.std(ddof=0))
    for cluster, rows in verdicts.groupby("label"):
        assert found.typical.loc[cluster].equals(MIXED.loc[rows["belief"].nlargest(3).index])


@pytest.mark.parametrize(("text", "passes"), [([], 2), (None, 4)])
def test_lazy_input_is_read_twice_and_twice_more_for_text(partition, text, passes):
    reads = []

    def read(rows):
        reads.append(rows[0])
        return MIXED.iloc[rows]

    pieces = np.array_split(np.arange(len(MIXED)), 4)
    found = describe(partition, dd.from_map(read, pieces, meta=MIXED[:0]), text=text)
    assert len(reads) == passes * len(pieces)
    assert repr(found) == repr(describe(partition, MIXED))


def test_wild_values_are_not_counted():
    values = np.append(np.tile([1.0, 3.0, 11.0, 13.0], 25), -9999)[:, None]
    labels = CredalPartition.from_labels([0, 0, 1, 1] * 25 + [0])
    found = describe(labels, values, feature_names=["depth"])
    assert found.traits["inside"].to_dict() == {0: 2, 1: 12}
    assert "depth averages 2 (overall 7)" in repr(found)


def test_a_small_distant_cluster_is_not_wild():
    far = np.arange(1000) < 30
    amounts = np.random.default_rng(0).normal(np.where(far, 5000, 50))[:, None]
    traits = describe(CredalPartition.from_labels(1 * far), amounts).traits
    assert traits["inside"][1] == pytest.approx(amounts[far].mean())


def test_objects_in_no_cluster_are_described_too():
    X = np.vstack([np.random.default_rng(0).normal(size=(200, 2)), [[np.nan] * 2] * 5])
    found = describe(ECM(2, missing="ignore").fit(X).partition_, np.arange(205)[:, None] // 200)
    assert found.traits["inside"].to_dict() == {-1: 1}
    assert "No cluster: 5 objects" in repr(found)


def test_text_stays_text():
    name = "<img src=x>$a$\x1b[2J\n"
    table = pd.DataFrame({name: [name, name, "b", "b"]}, [name] * 4)
    found = describe(CredalPartition.from_labels([name, name, "b", "b"]), table)
    assert "<img" not in found._repr_html_()
    assert "$a$" not in found._repr_html_()
    assert "\x1b" not in repr(found)


def test_many_clusters_are_cut_short_and_nothing_to_say_is_no_error():
    found = describe(CredalPartition.from_labels(np.arange(80) // 2), np.ones((80, 2)))
    assert len(found.clusters) == 40
    assert found.traits.empty
    assert repr(found).endswith("and 10 smaller clusters, which are in the tables")


def test_errors_name_the_cause(partition):
    with pytest.raises(TypeError, match=r"model\.partition_"):
        describe(ECM(), MIXED)
    with pytest.raises(ValueError, match="has 600 rows, where 9"):
        describe(partition, MIXED[:9])
    with pytest.raises(ValueError, match="1 feature_names for 11 columns"):
        describe(partition, MIXED, feature_names=["a"])


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the real sets are absent")
def test_penguins_as_they_were_recorded():
    table = pd.read_csv(SHARED_DATA / "penguins_raw.csv")
    pipeline = make_pipeline(TableEncoder(), ECM(3, random_state=0)).fit(table)
    traits = describe(pipeline.partition_, table).traits
    marked = traits[traits["column"].isin(["Species", "Island", "Sex"])]
    assert set(marked.index[marked["inside"].astype(float) > 0.9]) == {0, 1, 2}


def test_each_of_hundreds_of_categories_is_a_trait():
    city = np.arange(6000) % 300
    table = pd.DataFrame({"city": [f"city {own}" for own in city]})
    traits = describe(CredalPartition.from_labels(city), table).traits
    assert traits["category"].tolist() == [f"city {own}" for own in range(300)]
    assert_allclose(traits[["inside", "overall"]].astype(float), [[1, 1 / 300]] * 300)


def test_a_table_is_named_by_its_traits_and_not_by_its_remarks():
    labels = CredalPartition.from_labels(1 * MIXED["indoors"])
    names = describe(labels, MIXED[["indoors", "note"]]).names
    assert names.to_dict() == {0: "not indoors", 1: "indoors"}
    days = pd.to_timedelta([1] * 18 + [9, 9], unit="D")
    table = pd.DataFrame(
        {"stay (days)": days, "day": pd.Timestamp("2020") - days * np.arange(20) ** 0.5}
    )
    names = describe(CredalPartition.from_labels([0] * 18 + [1, 1]), table).names
    assert set(names[1].split(", ")) == {"very long stay", "very early day"}


def test_clusters_that_are_alike_get_distinct_names():
    found = describe(CredalPartition.from_labels([0, 1, 2, 2]), pd.DataFrame({"a": [0, 0, 9, 9]}))
    assert found.names.tolist() == ["low a (0)", "low a (1)", "high a"]


def test_vectors_are_not_described_column_by_column():
    labels = np.arange(40) % 2
    partition, X = CredalPartition.from_labels(labels), labels[:, None] + np.arange(64.0)
    for table in X, pd.DataFrame(X).add_prefix("dim_"), pd.Series(list(X)):
        found = describe(partition, table)
        assert found.traits.empty
        assert repr(found).splitlines()[1] == "  typical rows: 0, 2, 4"
    assert len(describe(partition, X, feature_names=range(64)).traits) == 10


def test_typical_rows_are_shown_with_their_values(partition):
    found = describe(partition, MIXED)
    assert all(code in repr(found) for code in found.typical["code"])
    assert max(map(len, repr(found).split("typical rows:")[1].splitlines()[:5])) <= 100


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ({"mass (g)": [1, 9]}, ["low mass", "high mass"]),
        ({"plan": ["Pro (paid)", "Free (trial)"]}, ["plan Pro", "plan Free"]),
        ({"plan": ["Pro (paid)", "Pro (ended)"]}, ["plan Pro (paid)", "plan Pro (ended)"]),
        ({"plan": ["Pro", "Pro (ended)"]}, ["plan Pro", "plan Pro (ended)"]),
        (
            {"score (before)": [1, 9], "score (after)": [9, 1]},
            ["low score (before), high score (after)", "high score (before), low score (after)"],
        ),
    ],
)
def test_names_keep_the_brackets_that_tell_columns_or_categories_apart(table, names):
    table = pd.concat([pd.DataFrame(table)] * 20, ignore_index=True)
    assert describe(CredalPartition.from_labels([0, 1] * 20), table).names.tolist() == names
