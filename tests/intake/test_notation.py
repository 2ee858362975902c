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
