import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from evdist import TableEncoder
from evdist.intake import kinds

SEEDS = st.integers(0, 2**32 - 1)
DATES = [
    *("%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%m/%d/%Y %I:%M %p"),
    *("%d/%m/%Y %H:%M", "%d.%m.%Y %H:%M", "%d-%m-%Y %H:%M", "%m/%d/%y %H:%M", "%d.%m.%y %H:%M"),
    *("%d %b %Y %H:%M", "%d-%b-%y %H:%M", "%B %d, %Y %H:%M", "%a, %d %b %Y %H:%M:%S GMT"),
]
SWAPPED = str.maketrans(",.", ".,")
NUMBERS = [
    *(form.format for form in ["{:,.2f}", "{:.2f} kg", "${:,.2f}", "{:.2f}%", "{:.2f} €"]),
    lambda value: f"{value:,.2f}".translate(SWAPPED),
    lambda value: f"{value:,.2f}".translate(SWAPPED).replace(".", "\u00a0"),
    lambda value: f"{value:,.2f}".replace(",", "'"),
    lambda value: f"{-value:.2f}-" if value < 0 else f"{value:.2f}",
    lambda value: f"{value:.2f} m²".replace("1", "１"),
    lambda value: f"({-value:,.2f})" if value < 0 else f"{value:,.2f}",
]


def read(texts):
    column = pd.Series(texts, name="v")
    return kinds.quantities(column, *kinds.kind_of(column, len(column)))


@given(SEEDS, st.sampled_from(DATES))
def test_dates_in_any_clear_form(seed, form):
    seconds = 60 * np.random.default_rng(seed).integers(2 * 10**6, 3 * 10**7, 60)
    assert read(pd.to_datetime(seconds, unit="s").strftime(form)).tolist() == seconds.tolist()


@given(SEEDS, st.sampled_from(NUMBERS))
def test_numbers_in_any_clear_form(seed, write):
    draws = np.random.default_rng(seed)
    values = (draws.normal(size=60) * 10.0 ** draws.integers(8, size=60)).round(2)
    assert_allclose(read(list(map(write, values))), values)


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        ([f"{1 + k % 12}/{1 + k // 12}/2024" for k in range(60)], kinds.AMBIGUOUS),
        (["13/01/2024", *(f"01/{k}/2024" for k in range(1, 30))], kinds.AMBIGUOUS),
        ([f"13/01/{k}" for k in range(40, 99)], kinds.AMBIGUOUS),
        ([f"{k},{k + 100}" for k in range(1, 60)], kinds.AMBIGUOUS),
        ([f"{k} {'kg' if k % 2 else 'lb'}" for k in range(1, 60)], kinds.UNREAD),
    ],
)
def test_what_is_ambiguous_is_named_and_left_out(texts, kind):
    table = pd.DataFrame({"v": texts, "w": np.sqrt(range(len(texts)))})
    with pytest.warns(UserWarning, match=rf"'v' \({kind}, such as '{texts[0]}'\)"):
        assert list(TableEncoder().fit_transform(table)) == ["w"]


def test_the_order_of_the_fit_settles_a_later_date():
    days = pd.date_range("2024-01-01", periods=60)
    encoder = TableEncoder().fit(pd.DataFrame({"v": days.strftime("%d/%m/%Y")}))
    found = encoder.transform(pd.DataFrame({"v": ["01/02/2024", "2024-02-01", "1 Feb 2024"]}))
    assert found["v"].nunique() == 1
    with pytest.raises(ValueError, match="'v' held dates at the fit, but holds '02/13/2024'"):
        encoder.transform(pd.DataFrame({"v": ["02/13/2024"]}))


def encoded(fitted, later):
    encoder = TableEncoder().fit(pd.DataFrame({"v": fitted}))
    return encoder.transform(pd.DataFrame({"v": later}))


def test_points_beside_whole_numbers_may_set_thousands_apart():
    texts = pd.Series([f"{value:,} €".replace(",", ".") for value in range(900, 200_000, 997)])
    assert kinds.kind_of(texts, len(texts))[0] == kinds.AMBIGUOUS
    assert read([f"{value / 1000:.3f} kg" for value in range(900, 5000, 97)])[0] == 0.9


@pytest.mark.parametrize(
    ("fitted", "later"),
    [(np.arange(99) / 40, "1,125"), ([f"1,{at:02}" for at in range(99)], "1.125")],
)
def test_a_mark_that_the_fit_did_not_show_is_not_taken_for_thousands(fitted, later):
    with pytest.raises(ValueError, match=f"'{later}', which is written in another way"):
        encoded(fitted, [later])


def test_a_mark_that_it_showed_is():
    fitted = [f"{value:,.1f}" for value in range(900, 5000, 97)]
    assert_allclose(encoded(fitted, ["1,125"]), encoded(fitted, [1125]))


@pytest.mark.parametrize("last", ["WiFi", "1TB"])
def test_a_few_values_that_are_not_all_quantities_are_categories(last):
    texts = pd.Series((["3G", "4G", "5G"] * 3 + [last]) * 20)
    assert kinds.kind_of(texts, len(texts))[0] == kinds.CATEGORY


def test_a_power_is_not_read_as_digits():
    assert np.isnan(read(["10²", *map(str, range(20))])[0])
