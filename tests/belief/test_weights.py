"""The closed forms for weights of evidence, against Dempster's rule applied source by source."""

from fractions import Fraction
from math import log

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from evdist import Masses
from evdist.belief import FocalSets, weights


def dempster(w):
    """Of one object's (J, c) weights: the masses in binary order without ∅, log m(Ω), −log(1 − κ).

    Fractions are exact, so this holds for weights of any size.
    """
    whole = 2 ** w.shape[1] - 1
    mass = {whole: Fraction(1)}
    for (_, k), weight in np.ndenumerate(w):
        subset = 2**k if weight > 0 else whole - 2**k
        doubt = Fraction(np.exp(-abs(weight)))
        before, mass = mass, {}
        for members, value in before.items():
            mass[members] = mass.get(members, 0) + value * doubt
            mass[members & subset] = mass.get(members & subset, 0) + value * (1 - doubt)
    kept = 1 - mass.get(0, Fraction(0))
    logs = [log(own.numerator) - log(own.denominator) for own in (mass[whole] / kept, 1 / kept)]
    return [float(mass.get(members, 0) / kept) for members in range(1, whole + 1)], *logs


def drawn(n, c, scale):
    w = np.random.default_rng(c).normal(0, scale, (n, 3, c))
    w -= w.mean(axis=2, keepdims=True)
    return w, w.sum(axis=1), np.maximum(-w, 0).sum(axis=1)


def shares(values):
    return values / values.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("scale", [0, 1e-9, 0.3, 3, 200])
@pytest.mark.parametrize("c", [2, 3, 6])
def test_the_closed_forms_are_dempsters_rule(c, scale):
    w, *sums = drawn(3, c, scale)
    mass, ignorance, conflict = zip(*map(dempster, w), strict=True)
    assert_allclose(shares(weights.exact_masses(*sums)), mass, rtol=1e-9, atol=1e-14)
    assert_allclose(weights.ignorance_and_conflict(*sums).T, [ignorance, conflict], 0, 1e-10)


@pytest.mark.parametrize("scale", [0, 0.02, 0.3, 3, 2000])
@pytest.mark.parametrize("c", [2, 3, 9])
def test_joining_keeps_the_probabilities_and_the_narrowest_interval(c, scale):
    _, net, against = drawn(20, c, scale)
    exact = Masses(shares(weights.exact_masses(net, against)), FocalSets.power_set(c).matrix()[1:])
    joined = shares(weights.joined_masses(net, against))
    plausibility = joined[:, :-1] + joined[:, -1:]
    assert_allclose(shares(plausibility), softmax(net, axis=1), atol=1e-12)
    narrowest = (exact.plausibility() - exact.belief()).min(axis=1)
    assert_allclose(
        joined[:, -1] / plausibility.sum(axis=1),
        narrowest / exact.plausibility().sum(axis=1),
        atol=1e-12,
    )
