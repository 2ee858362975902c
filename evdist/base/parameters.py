"""Pieces of scikit-learn's ``_parameter_constraints``."""

from numbers import Integral, Real

import numpy as np

from evdist.upstream import Interval, StrOptions

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
AUTO = StrOptions({"auto"})
RANDOM_STATE = ["random_state", np.random.Generator]
VERBOSE = ["verbose", AUTO]
