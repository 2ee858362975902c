import datetime
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dask.task_spec import DataNode
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

import evdist
from benchmarks.harness import SHARED_DATA
from evdist import ECM, CredalPartition, TableEncoder, describe
from tests.helpers import nothing_computed
from tests.tables import MIXED

real = pytest.mark.skipif(not SHARED_DATA.exists(), reason="the real sets are absent")


def test_it_says_what_it_did_with_each_column():
    encoder = TableEncoder().fit(MIXED)
    assert encoder.report_["kind"].to_dict() == {
        "key": "identifier",
        "code": "identifier",
        "kg": "number",
        "pet": "category",
        "indoors": "category",
        "born": "date",
        "seen": "date",
        "nap": "duration",
        "planet": "constant",
        "note": "free text",
        "blank": "empty",
    }
    names = ["kg", "pet=cat", "pet=dog", "pet=hen", "indoors=True", "born", "seen", "nap"]
    assert encoder.get_feature_names_out().tolist() == names
    assert encoder.report_["outputs"].sum() == len(names)
    assert encoder.report_["holes"]["kg"] == MIXED["kg"].isna().mean()


def test_each_column_counts_about_as_much():
    found = TableEncoder(missing="keep").fit_transform(MIXED)
    assert found.index.equals(MIXED.index)
    assert found["kg"].isna().equals(MIXED["kg"].isna())
    assert_allclose(found.mean(), 0, atol=0.02)
    assert_allclose(found.var().groupby(lambda name: name.split("=")[0]).sum(), 1, atol=0.05)
    assert_allclose(found["kg"].corr(MIXED["kg"]), 1)
    assert TableEncoder().fit_transform(MIXED).equals(found.fillna(0))


@pytest.mark.parametrize("wild", [-9999, 1e300, np.inf])
def test_wild_values_leave_the_others_as_they_were(wild):
    clean = np.random.default_rng(0).normal(50, 5, (1000, 1))
    found = TableEncoder().fit_transform(np.vstack([clean, [[wild]] * 30]))
    assert_allclose(found[:1000], scale(clean), atol=0.02, rtol=0.03)
    assert np.abs(found).max() < 1000


def test_new_data_is_matched_by_name_and_may_hold_new_values():
    encoder = TableEncoder(["kg", "pet", "indoors"]).fit(MIXED)
    new = pd.DataFrame({"indoors": [True, None], "pet": ["yak", " cat"], "other": 1, "kg": None})
    found, cat = encoder.transform(new), encoder.transform(MIXED[MIXED["pet"] == "cat"]).iloc[0]
    assert (found.filter(like="pet").iloc[0] < 0).all()
    assert found.filter(like="pet").iloc[1].tolist() == cat.filter(like="pet").tolist()
    assert found["kg"].tolist() == [0, 0]
    assert found["indoors=True"][1] == 0 < found["indoors=True"][0]
    with pytest.raises(ValueError, match=r"lacks the columns \['pet'\]"):
        encoder.transform(new.drop(columns="pet"))
    with pytest.warns(UserWarning, match="'kg' must hold numbers. 2 other values"):
        encoder.transform(new.assign(kg="heavy"))


def test_every_container_gives_the_same_numbers(tmp_path):
    expected = TableEncoder().fit_transform(MIXED)
    for table in (pl.from_pandas(MIXED), pa.Table.from_pandas(MIXED), MIXED.convert_dtypes()):
        assert_allclose(TableEncoder().fit_transform(table), expected)
    lazy = dd.from_pandas(MIXED, 7)
    evdist.save(encoder := TableEncoder().fit(lazy), tmp_path)
    with nothing_computed():
        found = encoder.transform(lazy)
    pd.testing.assert_frame_equal(found.compute(), expected)
    pd.testing.assert_frame_equal(evdist.load(tmp_path).transform(MIXED), expected)


def test_quantities_as_people_write_them():
    ages = np.random.default_rng(0).integers(18, 90, 200)
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(ages, unit="D"))
    table = pd.DataFrame(
        {
            "age": ["?", *map(str, ages[1:])],
            "until": ["9999-12-31", *days[1:].dt.strftime("%Y-%m-%d")],
            "price": [f"${age}.{row}" for row, age in enumerate(ages)],
            "people": np.cumsum(ages),
        }
    )
    with pytest.warns(UserWarning, match="'age' must hold numbers"):
        found = TableEncoder().fit_transform(table)
    assert list(found) == list(table)
    assert_allclose(found[["age", "until", "price"]][1:].corrwith(pd.Series(ages)), 1, atol=1e-3)


def test_what_is_left_out_is_named_once():
    with pytest.warns(UserWarning, match="left out") as caught:
        TableEncoder().fit_transform(MIXED)
    [message] = [str(own.message) for own in caught]
    assert all(repr(name) in message for name in ("key", "code", "planet", "note", "blank"))


def test_years_and_flags_are_no_identifiers():
    table = pd.DataFrame({"a": range(1950, 2020), "has_id": [0, 1] * 35, "b": range(70)})
    assert TableEncoder().fit(table).report_["kind"].tolist() == ["number", "number", "identifier"]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([Decimal("1.5"), None, Decimal("3.5")]),
        pa.array(np.float16([1, np.nan, 3]), from_pandas=True),
        pa.array(["cat", None, "dog"], pa.string_view()),
        pa.array([datetime.date(1999, 1, 1), None, datetime.date(9999, 12, 31)]),
        pa.array([0, None, 253402214400], pa.timestamp("s")),
    ],
    ids=lambda column: str(column.type),
)
def test_rare_types_and_the_last_date(column):
    backed = pd.DataFrame({"v": pd.arrays.ArrowExtensionArray(column)})
    for table in backed, pa.table({"v": column}):
        assert_allclose(TableEncoder().fit_transform(table).iloc[:, 0], [-1, 0, 1], atol=0.03)
        assert "Cluster 0" in repr(describe(CredalPartition.from_labels([0, 0, 1]), table))


def test_codes_that_were_read_as_numbers_are_matched():
    table = pd.DataFrame({"post": ["01234", "99501", "00501"] * 4})
    encoder = TableEncoder().fit(table)
    for other in table.astype(int), table.astype(float), table.astype(float).astype(str):
        assert encoder.transform(other).equals(encoder.transform(table))
    with pytest.raises(ValueError, match=r"'post' holds the code 7, which may be any of \['007"):
        TableEncoder().fit(pd.DataFrame({"post": ["007", "07"]})).transform(table * 0 + "7")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("nap", lambda own: own.dt.total_seconds()),
        ("nap", lambda own: own.dt.total_seconds().astype(int).astype(str)),
        ("born", lambda own: own.astype("int64")),
        ("born", lambda own: own.dt.strftime("%d/%m/%Y")),
        ("kg", lambda own: own.map("{} lb".format)),
        ("kg", lambda own: pd.to_timedelta(own)),
    ],
)
def test_a_quantity_in_unknown_units_is_an_error(name, change):
    with pytest.raises(ValueError, match=f"Column '{name}' held"):
        TableEncoder([name]).fit(MIXED).transform(change(MIXED[name]).to_frame())


def test_building_a_lazy_result_hashes_no_data(monkeypatch):
    encoder, lazy, hashed = TableEncoder().fit(MIXED), dd.from_pandas(MIXED, 20), []
    monkeypatch.setattr(DataNode, "__dask_tokenize__", lambda node: hashed.append(node) or id(node))
    assert encoder.transform(lazy).npartitions == 20
    assert not hashed


def test_booleans_in_any_spelling():
    encoder = TableEncoder().fit(table := pd.DataFrame({"on": [True, False, True]}))
    for other in (table.astype(int), table.map(lambda value: str(value).upper())):
        assert encoder.transform(other).equals(encoder.transform(table))


def test_dates_in_any_form():
    days = [datetime.date(2020, 1, day) for day in (1, 11, 21)]
    forms = [days, list(map(str, days)), pd.to_datetime(days), pd.to_datetime(days, utc=True)]
    for form in forms:
        found = TableEncoder().fit_transform(pd.DataFrame({"day": form}))
        assert_allclose(found["day"], scale([0, 1, 2]), atol=0.03)


@pytest.mark.parametrize(
    ("columns", "table", "message"),
    [
        (None, MIXED[["key", "note", "blank"]], r"No column.*'key' \(identifier\), 'note' \(free"),
        (["kg", "blank"], MIXED, r"no use.*'blank' \(empty\)"),
        (["kg", "lb"], MIXED, r"lacks \['lb'\]"),
        (None, MIXED[["kg", "kg"]], "several columns called 'kg'"),
        (None, MIXED[:0], "X is empty"),
    ],
)
def test_errors_name_the_cause(columns, table, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder(columns).fit(table)


def test_a_listed_identifier_is_used():
    assert TableEncoder(["key"]).fit_transform(MIXED)["key"].is_monotonic_increasing


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    results = check_estimator(TableEncoder(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


@real
@pytest.mark.filterwarnings("ignore")
def test_mixed_tables_cluster_as_well_as_by_hand():
    scores = []
    for name in ("heart", "housevotes", "splice"):
        table = pd.read_parquet(SHARED_DATA / f"{name}.parquet")
        y, c = table.pop("label"), 2 + (name == "splice")
        by_hand, encoded = scale(pd.get_dummies(table)), TableEncoder().fit_transform(table)
        for seed in range(3):
            found = (
                ECM(c, random_state=seed).fit(encoded),
                KMeans(c, random_state=seed).fit(by_hand),
            )
            scores.append([adjusted_rand_score(y, model.labels_) for model in found])
    ours, theirs = np.mean(scores, axis=0)
    assert ours > theirs - 0.02
