import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evdist import Masses
from tests.belief import naive
from tests.belief.naive import partitions

SUMMARIES = {
    "optimistic": min,
    "pessimistic": max,
    "pignistic": np.mean,
    "hurwicz": lambda losses: 0.8 * min(losses) + 0.2 * max(losses),
}


def risks(m, loss, summary, reject=None, novelty=None):
    """The risk of each act, then of novelty and of rejection."""
    c = loss.shape[1]
    m = naive.normalized(m, c)
    acts = [[*row, max(row)] for row in loss]
    acts.append([novelty] * c + [0] if novelty else [1e9] * (c + 1))
    acts.append([reject or 1e9] * (c + 1))
    if novelty:
        m = {s | {c} if len(s) == c else s: v for s, v in m.items()}
    return np.array([sum(v * summary([act[k] for k in s]) for s, v in m.items()) for act in acts])


def losses(c, seed):
    return None if seed % 2 else np.random.default_rng(seed).random((1 + seed % 3, c))


@given(partitions(), st.integers(0, 99))
def test_lower_and_upper_risk(case, seed):
    masses, dicts = case
    loss = losses(len(masses.frame), seed)
    matrix = 1 - np.eye(len(masses.frame)) if loss is None else loss
    for found, summary in zip(masses.risk(loss), (min, max), strict=True):
        assert_allclose(found, [risks(m, matrix, summary)[:-2] for m in dicts], atol=1e-12)


@settings(max_examples=100)
@given(
    partitions(c=3),
    st.integers(0, 99),
    st.sampled_from([*SUMMARIES, "dominance"]),
    st.sampled_from([None, 0.3]),
    st.sampled_from([None, 0.32]),
)
def test_each_rule_takes_an_act_of_least_risk(case, seed, rule, reject, novelty):
    masses, dicts = case
    loss, options = losses(3, seed), {"reject": reject, "novelty": novelty}
    pessimism = 0.2 if rule == "hurwicz" else None
    chosen = np.asarray(masses.decide(loss, rule=rule, pessimism=pessimism, **options))
    loss = 1 - np.eye(3) if loss is None else loss
    for act, m in zip(chosen, dicts, strict=True):
        if rule == "dominance":
            kept = risks(m, loss, min, **options) <= risks(m, loss, max, **options).min() + 1e-12
            assert_array_equal(act, kept if reject or novelty else kept[:-2])
        else:
            expected = risks(m, loss, SUMMARIES[rule], **options)
            assert expected[act] == pytest.approx(expected.min(), abs=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "best"}, "rule must be one of"),
        ({"loss": np.ones((2, 3))}, "2 columns"),
        ({"loss": [[0, np.nan]]}, "finite"),
        ({"reject": True}, "reject must be a finite number"),
        ({"pessimism": 0.5}, "is for rule='hurwicz'"),
        ({"rule": "hurwicz", "pessimism": 2}, "between 0 and 1"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Masses.vacuous(2).decide(**options)
