"""ENNClassifier: parameters, validation and fitted attributes."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from evdist.base import Classifier, FitContext, FitResult, TrainingData, frame_of
from evdist.base.classifier import Recognized
from evdist.base.fingerprint import Fingerprint
from evdist.base.parameters import COUNT, NOT_NEGATIVE, RANDOM_STATE, parameter
from evdist.belief import SLICE_VALUES, FocalSets, MassBlock, MassRows, weights
from evdist.belief.rows import largest
from evdist.blocks import Sample, Verbosity, by_slices, for_threads, join
from evdist.compiled.jit import Array
from evdist.enn import driver
from evdist.enn.examples import Examples, even_work
from evdist.enn.network import Network
from evdist.enn.rbf import RbfNetwork
from evdist.enn.support import Support
from evdist.intake import Table
from evdist.records import stored

# A class's mass below this is rounding, or has underflowed, and tells no classes apart.
FAINTEST = 1e-12


class ENNClassifier(Classifier):
    """The evidential neural network (Denœux 2000): a classifier made of a few prototypes.

    A prototype at distance d gives the mass α exp(−γ d²) to the classes, in proportion to its
    memberships, and the rest to the whole frame. Dempster's rule combines all prototypes, so an
    object far from them all has its mass on the frame. Distances are Euclidean on the columns as
    given: scale those first if their units differ.

    Parameters
    ----------
    n_prototypes : int or "auto", default "auto"
        "auto" is 4√n, but from 2 to 16 for each class, and at most n / 2. They start within
        each class, and are pulled back to there, which keeps so many from overfitting.
    network : {"prototypes", "rbf"}, default "prototypes"
        "rbf" is a softmax layer on the features exp(−γ d²), read as evidence (Denœux 2019). Its
        prototypes also speak against classes, so sets of classes get mass too.
    mu : float, default 0
        The weight μ of the penalty Σ α, which switches off prototypes that explain little. For
        "rbf" the penalty is the sum of the squared weights.
    discount : bool or "auto", default "auto"
        Move mass to the whole frame as an object lies farther from the training objects, which
        keeps the order of the classes. "auto" does so unless ``n_prototypes`` is given.
    n_init : int or "auto", default "auto"
        Starts to train on the sample. The one of least loss is kept. "auto" is 5 if
        n × n_prototypes is at most 65,536, and else 1.
    max_iter : int, default 500
        The most steps on the sample, and again on all objects. A step takes about one pass.
    tol : float, default 2e-5
        Stop when the last steps, ten at most, lowered the loss by less than this on average,
        relative to the error of guessing the classes' shares.
    random_state : int, RandomState, Generator or None
        Decides the sample and the k-means start.
    verbose : bool or "auto", default "auto"
        Show a progress bar. "auto" does so in notebooks and terminals, for long fits.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    prototypes_ : array of shape (n_prototypes, n_features)
    memberships_ : array of shape (n_prototypes, n_classes)
        u, with rows that sum to 1.
    alpha_ : array of shape (n_prototypes,)
        The mass that each prototype commits at its own position, at most 0.99.
    weights_ : array of shape (n_prototypes, n_classes)
        For "rbf", in place of those two: the evidence for each class, or against it if negative.
    gamma_ : array of shape (n_prototypes,)
        How fast that mass fades with the squared distance.
    loss_ : float
        The mean squared error of ``predict_proba`` before any discount, plus the penalty.
    n_iter_ : int
        The steps taken on all objects.
    convergence_ : array of shape (n_iter_,)
        What ``tol`` was compared with after each of them.

    Examples
    --------
    >>> X, y = [[0.0], [0.5], [1.0], [4.0], [4.5], [5.0]], ["a", "a", "a", "b", "b", "b"]
    >>> model = ENNClassifier(n_prototypes=2, random_state=0).fit(X, y)
    >>> model.predict([[0.2], [4.2]]).tolist()
    ['a', 'b']
    >>> model.predict_mass([[0.2], [100.0]]).mass_of(...).round(1)
    array([0., 1.])
    """

    n_prototypes: int | str = parameter("auto", COUNT)
    _: KW_ONLY
    network: str = parameter("prototypes", {"rbf"})
    mu: float = parameter(0.0, NOT_NEGATIVE)
    discount: bool | str = parameter("auto", "boolean")
    n_init: int | str = parameter("auto", COUNT)
    max_iter: int = parameter(500, COUNT)
    tol: float = parameter(2e-5, NOT_NEGATIVE)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored(
        "prototypes_",
        "alpha_",
        "gamma_",
        "memberships_",
        "weights_",
        "loss_",
        support="_support",
        fingerprint="_fingerprint",
    )
    _support = cast("Support | None", None)
    _fingerprint = cast("Fingerprint | None", None)

    def _read(self, X: Any) -> Table:
        table = super()._read(X)
        return replace(table, values=table.values.upload())  # and the labels then follow

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        examples = Examples.of(data.objects, cast(MassRows, data.labels), data.weights)
        limits = self.n_init, int(self.max_iter), self.tol
        settings = driver.EnnSettings(self.n_prototypes, self.mu, *limits, self.network == "rbf")
        found = driver.train(examples, settings, context)
        for name in ("alpha_", "memberships_", "weights_"):  # of a fit of the other network
            self.__dict__.pop(name, None)
        if isinstance(found.network, RbfNetwork):
            self.prototypes_, self.gamma_, self.weights_ = found.network
        else:
            self.prototypes_, self.alpha_, self.gamma_, self.memberships_ = found.network
        discounts = self.n_prototypes == "auto" if self.discount == "auto" else self.discount
        self._support = found.support if discounts else None
        self.loss_, self._fingerprint = found.loss, examples.fingerprint
        guesses = ConvergenceWarning(
            "Found no structure: ENNClassifier's probabilities are no better than the classes' "
            "shares, beyond what chance gives. "
            f"{f'Lower mu={self.mu:g}, raise' if self.mu else 'Raise'} n_prototypes, or scale "
            "the columns."
        )
        warnings = [] if found.beats_guessing else [guesses]
        return FitResult(found.outcome, Sample.of(found.sample), warnings=warnings)

    def _recognized(self, X: Any) -> Recognized | None:
        values = self._read_new(self._completed(X)[0]).values
        return self._fingerprint and self._fingerprint.recognized(values)

    def _probabilities(self, X: Any) -> MassRows:
        return self._predicted(X, softmax=True)

    def _mass_rows(self, table: Table, *, softmax: bool = False) -> MassRows:
        # With many prototypes, even one block of rows is worth sharing among threads.
        work = partial(even_work, width=table.n_columns + len(self.gamma_))
        if (values := for_threads(table.values, work)) is not table.values:
            table = replace(table, values=values, index=table.index.following(values))
        focal, frame = FocalSets.singletons(len(self.classes_), whole=True), frame_of(self.classes_)
        if hasattr(self, "weights_"):
            rbf = RbfNetwork(self.prototypes_, self.gamma_, self.weights_)
            weigh = partial(_weigh, rbf, self._support)
            return weights.mass_rows(weigh, table.finite(), frame, table.index, softmax=softmax)
        network = Network(self.prototypes_, self.alpha_, self.gamma_, self.memberships_)
        decode = partial(_mass, network, self._support)
        return MassRows((table.finite(),), focal, frame, table.index, decode, labelled=True)


def _weigh(network: RbfNetwork, support: Support | None, block: Array) -> tuple[Array, ...]:
    parts = by_slices(network.evidence, SLICE_VALUES // len(network.gamma) + 1, block)
    rates = np.zeros((len(block), 1))
    return *join(parts), (support.discounted(rates, block) if support else rates)[:, 0]


def _mass(network: Network, support: Support | None, block: Array) -> MassBlock:
    mass = network.masses(block)
    labels, best = largest(mass, mass.shape[1] - 1)
    if (far := best < FAINTEST).any():
        labels[far] = network.nearest_classes(block[far])
    return MassBlock(mass if support is None else support.discounted(mass, block), None, labels)
