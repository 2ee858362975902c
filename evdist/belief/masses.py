"""Masses: any number of mass functions on one frame."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Self, TypeVar

import dask
import numpy as np
from pandas.api.types import is_bool_dtype

from evdist.belief import classification, combination, construction, decisions, display, measures
from evdist.belief.frames import Subsets, read_frame, set_text
from evdist.belief.rows import MassBlock, MassRows
from evdist.compiled.jit import Array, frozen
from evdist.intake import brief, read_column, read_labels
from evdist.intake.alignment import require_same_order
from evdist.records import Stored, stored

Kind = TypeVar("Kind", bound="Masses")


class Masses(Stored):
    """n mass functions on one frame.

    Results have a row for each mass function. They are numpy arrays, or Dask arrays if the masses
    are lazy. A *subset* is a name, a collection of names, a boolean mask, or ``...`` for the whole
    frame.

    Parameters
    ----------
    mass : array or dataframe of shape (n, f) or (f,)
        Rows that are not negative and sum to 1. With Dask or zarr the masses are lazy, and checked
        when they are computed. A scipy sparse matrix keeps only its entries.
    focal_sets : boolean array of shape (f, c), or list of f sets
        The subset that each column of ``mass`` belongs to.
    frame : sequence of c names, optional
        By default 0 to c − 1, or the sorted members of a list of sets.

    Examples
    --------
    >>> suspects = ["Peter", "John", "Mary"]
    >>> first = Masses.from_dict({("Peter", "John"): 0.8, ...: 0.2}, suspects)
    >>> second = Masses.from_dict({("John", "Mary"): 0.6, ...: 0.4}, suspects)
    >>> both = first.combine(second)
    >>> both
    Masses: 1 row on the frame ['Peter', 'John', 'Mary']
      {John} 0.48, {Peter, John} 0.32, {John, Mary} 0.12, {Peter, John, Mary} 0.08
    >>> both.belief({"John", "Mary"}), both.plausibility("Mary")
    (array([0.6]), array([0.2]))
    """

    #: What ``decide`` returns for a row to which it gives no answer.
    REJECTED = decisions.REJECTED
    #: What ``decide`` returns for a row that it assigns to an unknown class.
    NOVEL = decisions.NOVEL

    _rows: MassRows
    _stored = stored(rows="_rows")

    def __init__(self, mass: Any, focal_sets: Any, *, frame: Any = None) -> None:
        focal, frame = construction.read_sets(focal_sets, frame)
        self._rows = construction.from_matrix(mass, focal, frame).settled()

    @classmethod
    def _of(cls, rows: MassRows) -> Self:
        return wrapped(cls, rows.settled())

    @classmethod
    def from_dict(cls, assignments: Any, frame: Any) -> Self:
        """Write a mass function by hand, as ``{subset: mass}``; a list of dicts gives several.

        ``frame`` is a list of names, or a number of elements. The key ``()`` is the empty set.
        """
        return cls._of(construction.from_dicts(assignments, read_frame(frame)))

    @classmethod
    def from_labels(cls, labels: Any, frame: Any = None) -> Self:
        """Put all of each row's mass on its label, or on the whole frame if that is missing.

        The frame is by default the sorted labels.
        """
        return cls._of(construction.from_labels(labels, frame))

    @classmethod
    def from_belief(cls, belief: Any, subsets: Any = None, *, frame: Any = None) -> Self:
        """Recover masses from beliefs: the Möbius inverse.

        Parameters
        ----------
        belief : array of shape (n, f) or (f,)
        subsets : boolean array of shape (f, c), or list of f sets, optional
            The subsets that ``belief`` is given for, among which must be all the focal sets but
            the empty set and the frame. By default all 2^c, counted in binary with the first
            element as the lowest bit.
        """
        return cls._of(construction.from_beliefs(belief, subsets, frame))

    @classmethod
    def logical(cls, subset: Any, frame: Any) -> Self:
        """The mass function that is sure of one subset."""
        return cls._of(construction.logical(subset, read_frame(frame)))

    @classmethod
    def vacuous(cls, frame: Any, *, n_rows: int = 1) -> Self:
        """Total ignorance: all mass on the whole frame."""
        return cls._of(construction.logical(..., read_frame(frame), n_rows))

    @classmethod
    def bayesian(cls, probabilities: Any, frame: Any = None) -> Self:
        """Mass on singletons alone, from probabilities of shape (n, c) or (c,)."""
        return cls._of(construction.bayesian(probabilities, frame))

    @classmethod
    def consonant(cls, possibility: Any, frame: Any = None) -> Self:
        """The nested masses whose plausibilities are ``possibility``, of shape (n, c) or (c,).

        What a row's largest value lacks of 1 goes to the empty set. Lazy input is read once, to
        find the focal sets.
        """
        return cls._of(construction.consonant(possibility, frame))

    @cached_property
    def mass(self) -> Any:
        """The masses, of shape (n, f). Read-only."""
        n_sets = len(self._rows.focal)
        mass = self._rows.result(partial(MassBlock.dense, n_sets=n_sets), float, n_sets)
        return mass if self._rows.lazy else frozen(mass)

    @cached_property
    def focal_sets(self) -> Array:
        """The subset of each column of ``mass``, as booleans of shape (f, c). Read-only."""
        return frozen(self._rows.focal.matrix())

    @property
    def frame(self) -> tuple[Hashable, ...]:
        """The names of the c elements."""
        return self._rows.frame

    def __len__(self) -> int:
        return self._rows.n_rows

    @property
    def shape(self) -> tuple[int]:
        """(n,), by which scikit-learn splits soft labels as it does an array."""
        return (len(self),)

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError(
            "Masses are not an array: take their mass, or pignistic(). To cross-validate with "
            "them as labels, give cv=KFold()."
        )

    def __getitem__(self, rows: Any) -> Self:
        """Select by a position, a slice, an array of positions or a mask, which may be lazy."""
        if isinstance(rows, tuple) and len(rows) == 2 and rows[1] is ...:
            rows = rows[0]
        own = self._rows.measured()
        if isinstance(rows, slice):
            positions: Any = range(own.n_rows)[rows]
        elif isinstance(rows, tuple):
            raise IndexError("Masses have one index, the row. For columns, index their mass.")
        elif dask.is_dask_collection(rows) and is_bool_dtype(getattr(rows, "dtype", None)):
            if not isinstance(rows.dtype, np.dtype):  # nullable, as comparisons of text are
                rows = rows.fillna(False).astype(bool)
            mask = read_column(rows, own.sources[0], own.index, "The mask")
            return self._of(own.select(lambda blocks: blocks.where(mask)))
        else:
            positions = _positions(rows, own.n_rows)
            if hasattr(rows, "index") and is_bool_dtype(getattr(rows, "dtype", None)):
                require_same_order(read_labels(rows, "")[1], own.index, "The mask", "the masses")
        return wrapped(type(self), own.take(positions))

    def __repr__(self) -> str:
        rows = self._rows
        lengths = rows.sources[0].known_lengths
        count = "uncounted" if lengths is None else f"{sum(lengths):,}"
        kind = "lazy " * rows.lazy + ("row" if count == "1" else "rows")
        lines = [f"{type(self).__name__}: {count} {kind} on the frame {brief(rows.frame)}"]
        for row in range(0 if rows.lazy else min(len(self), 5)):
            entries = sorted(_entries(rows_of(self[row])).items(), key=lambda entry: -entry[1])
            texts = [f"{set_text(members, rows.frame)} {mass:.3g}" for members, mass in entries]
            line = ", ".join(texts[:5] + ["..."] * (len(texts) > 5))
            lines.append(f"  {line}" if len(line) < 100 else f"  {line[:95]}...")
        return "\n".join(lines + ["  ..."] * (not rows.lazy and len(self) > 5))

    def _repr_html_(self) -> str:
        return display.masses_html(type(self).__name__, self._rows)

    def to_dict(self) -> dict[tuple[Hashable, ...], float]:
        """A single mass function as ``{subset: mass}``. Select one with ``masses[row]``."""
        if len(self) != 1:
            raise ValueError(f"to_dict() takes one row, not {len(self):,}: use masses[row].")
        entries = _entries(self._rows).items()
        return {tuple(self.frame[k] for k in members): mass for members, mass in entries}

    def to_frame(self) -> Any:
        """A pandas or Dask dataframe with a row for each mass function, and the input's index.

        ``label`` is the element of highest pignistic ``probability``, with its ``belief`` and
        ``plausibility``, and is missing for an object with no data. ``ignorance`` is the mass of
        the whole frame. The ``status`` is outlier if that is 0.99 or more, or if most mass is on
        the empty set; sure if the probability is 0.7 or more; and otherwise ambiguous.

        Examples
        --------
        >>> mass = [[0.9, 0, 0.1], [0.5, 0.4, 0.1], [0, 0, 1]]
        >>> Masses(mass, [{"cat"}, {"dog"}, ...]).to_frame()
          label     status  probability  belief  plausibility  ignorance
        0   cat       sure         0.95     0.9           1.0        0.1
        1   cat  ambiguous         0.55     0.5           0.6        0.1
        2   cat    outlier         0.50     0.0           1.0        1.0
        """
        return classification.to_frame(self._rows)

    def compute(self) -> Self:
        """The same masses, in memory."""
        return wrapped(type(self), self._rows.in_memory())

    def persist(self) -> Self:
        """The same masses, computed once and kept: on the cluster, if they are lazy."""
        return wrapped(type(self), self._rows.persist())

    def mass_of(self, subset: Any) -> Any:
        """m(subset), of shape (n,)."""
        return measures.mass_of(self._rows, Subsets(self.frame).members(subset))

    def belief(self, subset: Any = None) -> Any:
        """Bel(subset), of shape (n,); by default that of each element, of shape (n, c)."""
        members = None if subset is None else Subsets(self.frame).members(subset)
        return measures.belief(self._rows, members)

    def plausibility(self, subset: Any = None) -> Any:
        """Pl(subset), of shape (n,); by default that of each element, of shape (n, c)."""
        members = None if subset is None else Subsets(self.frame).members(subset)
        return measures.plausibility(self._rows, members)

    def pignistic(self) -> Any:
        """Pignistic probabilities, of shape (n, c). Uniform where all mass is on the empty set."""
        return measures.memberships(self._rows, pignistic=True, noise=False)

    def is_logical(self) -> Any:
        """Which rows have a single focal set."""
        return self._rows.result(measures.is_logical, bool)

    def is_vacuous(self) -> Any:
        """Which rows have all their mass on the whole frame."""
        others = self._rows.focal.sizes != len(self.frame)
        return self._rows.result(partial(measures.has_none_on, others), bool)

    def is_bayesian(self) -> Any:
        """Which rows have all their mass on singletons."""
        return self._rows.result(partial(measures.has_none_on, self._rows.focal.sizes != 1), bool)

    def is_consonant(self) -> Any:
        """Which rows have nested focal sets."""
        return self._rows.result(partial(measures.is_consonant, self._rows.focal), bool)

    def combine(self, other: Masses, *, normalize: bool = True) -> Self:
        """Dempster's rule, row by row; a single mass function is combined with every row.

        Without ``normalize`` the conflict stays, as mass on the empty set.
        """
        rows = combination.conjoin(self._rows, rows_of(other))
        return self._of(combination.normalize(rows) if normalize else rows)

    def conflict(self, other: Masses) -> Any:
        """The degree of conflict κ with ``other``, of shape (n,)."""
        return measures.mass_of(combination.conjoin(self._rows, rows_of(other)), ())

    def condition(self, subset: Any, *, normalize: bool = True) -> Self:
        """Take it as sure that the truth lies in ``subset``."""
        return self.combine(Masses.logical(subset, self.frame), normalize=normalize)

    def discount(self, rate: Any) -> Self:
        """Move the share ``rate`` (a number, or one a row) of every mass to the whole frame."""
        return self._of(combination.discount(self._rows, rate))

    def normalize(self) -> Self:
        """Share the mass of the empty set among the other focal sets, in proportion."""
        return self._of(combination.normalize(self._rows))

    def risk(self, loss: Any = None) -> decisions.Risk:
        """The ``lower`` and ``upper`` risk of each act, both of shape (n, n_acts).

        ``loss`` is as in ``decide``.
        """
        return decisions.risk(self._rows, loss)

    def decide(
        self,
        loss: Any = None,
        *,
        rule: str = "pignistic",
        pessimism: float | None = None,
        reject: float | None = None,
        novelty: float | None = None,
    ) -> Any:
        """Choose the act of least risk for each row, after normalising away the empty set.

        Parameters
        ----------
        loss : array of shape (n_acts, c), optional
            What each act costs under each element. By default there is an act for each element,
            which costs 0 if it is right and 1 if not.
        rule : {"pignistic", "optimistic", "pessimistic", "hurwicz", "dominance"}
            Interval dominance keeps every act whose lower risk is above no other's upper risk.
        pessimism : float in [0, 1], default 0.5
            The weight ρ of the upper risk in Hurwicz's rule.
        reject : float, optional
            Adds the act of rejecting, with this constant loss. 0.3 is usual.
        novelty : float, optional
            Adds an unknown class, which only the mass on the whole frame reaches, and an act
            that assigns to it, with this loss if the class is a known one. 0.32 is usual. Under
            the unknown class each other act takes its worst loss. Give ``reject`` too, or this act
            also takes the ambiguous rows.

        Returns
        -------
        array of shape (n,)
            The position of the act, the first among equals, or ``Masses.REJECTED`` (−1) or
            ``Masses.NOVEL`` (−2). Interval dominance gives booleans of shape (n, n_acts), with two
            more columns at those positions if ``reject`` or ``novelty`` is given.

        Examples
        --------
        >>> masses = Masses([[0.9, 0, 0.1], [0.45, 0.45, 0.1], [0, 0, 1]], [[1, 0], [0, 1], [1, 1]])
        >>> masses.decide(reject=0.3, novelty=0.32)
        array([ 0, -1, -2])
        """
        return decisions.decide(self._rows, loss, rule, pessimism, reject, novelty)


def rows_of(masses: Any) -> MassRows:
    """How the rest of evdist reads a ``Masses``."""
    if not isinstance(masses, Masses):
        raise TypeError(f"Expected Masses; got {type(masses).__name__}.")
    return masses._rows  # noqa: SLF001


def wrapped(cls: type[Kind], rows: MassRows) -> Kind:
    """How it makes one. Rows that are not ``settled`` read their input whenever they are asked."""
    masses = cls.__new__(cls)
    masses._rows = rows  # noqa: SLF001
    return masses


def _entries(rows: MassRows) -> dict[tuple[int, ...], float]:
    [mass] = rows.blocks().compute().dense(len(rows.focal))
    return {rows.focal.sets[k]: float(mass[k]) for k in np.flatnonzero(mass)}


def _positions(rows: Any, n_rows: int) -> Array:
    chosen = np.asarray([rows] if isinstance(rows, Integral) else rows)
    if chosen.dtype == bool and chosen.shape == (n_rows,):
        return np.flatnonzero(chosen)
    if chosen.ndim != 1 or (chosen.dtype.kind not in "iu" and len(chosen)):
        raise IndexError(
            f"Rows are chosen by a slice, by positions or by a mask of {n_rows} booleans; got "
            f"{chosen.dtype} values of shape {chosen.shape}."
        )
    chosen = chosen.astype(np.intp)
    if len(outside := chosen[(chosen < -n_rows) | (chosen >= n_rows)]):
        raise IndexError(f"There is no row {outside[0]} among {n_rows}.")
    return np.where(chosen < 0, chosen + n_rows, chosen)
