"""CredalPartition: a mass function over the clusters for each object."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from evdist.belief import (
    attachment,
    construction,
    decisions,
    display,
    measures,
    naming,
    pairwise,
    reports,
    samples,
    suggestions,
)
from evdist.belief.ambiguity import INFORMATIVE_NEIGHBORS, ambiguity, mutual_pairs
from evdist.belief.decoders import GivesLabels, GivesVerdicts
from evdist.belief.masses import Masses, wrapped
from evdist.belief.rows import MassBlock
from evdist.compiled.jit import Array


class Rough(NamedTuple):
    """Booleans of shape (n, c): the objects surely in each cluster, and those possibly in it."""

    lower: Any
    upper: Any


class CredalPartition(Masses):
    """Masses whose frame is a set of clusters. Mass on the empty set means "in no cluster".

    Clusterers return one as ``partition_``. The parameters are those of ``Masses``.

    Examples
    --------
    >>> mass = [[0.0, 0.9, 0.0, 0.1], [0.0, 0.1, 0.2, 0.7], [0.8, 0.2, 0.0, 0.0]]
    >>> CredalPartition(mass, [[0, 0], [1, 0], [0, 1], [1, 1]]).to_frame()
       label clusters     status  belief  plausibility  empty_mass
    0      0      {0}       sure     0.9           1.0         0.0
    1      1   {0, 1}  ambiguous     0.2           0.9         0.0
    2      0       {}    outlier     0.2           0.2         0.8
    """

    @classmethod
    def from_labels(cls, labels: Any, frame: Any = None) -> Self:
        """A hard partition. The label −1 marks an outlier, and a missing one total ignorance.

        The frame is by default the other labels, sorted.
        """
        return cls._of(construction.from_labels(labels, frame, outlier=-1))

    @classmethod
    def from_fuzzy(cls, memberships: Any, frame: Any = None, *, noise: bool = False) -> Self:
        """A fuzzy partition, whose last column is the noise cluster if ``noise``."""
        return cls._of(construction.bayesian(memberships, frame, noise=noise))

    @classmethod
    def from_possibilistic(cls, degrees: Any, frame: Any = None) -> Self:
        """A possibilistic partition, as the consonant masses with these plausibilities."""
        return cls.consonant(degrees, frame)

    @classmethod
    def from_rough(cls, upper: Any, frame: Any = None) -> Self:
        """A rough partition, from what ``rough`` returns or its upper approximations."""
        return cls.consonant(upper.upper if isinstance(upper, Rough) else upper, frame)

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *reports.suggestion(self._rows.suggested)])

    def _repr_html_(self) -> str:
        return display.partition_html(type(self).__name__, self._rows)

    def with_names(self, names: Any) -> Self:
        """The same partition, with a name for each cluster. Nothing is computed.

        ``summary``, ``to_frame``, ``attach`` and ``to_parquet`` then have a column ``name``, and
        ``describe`` and the plots use the names. Slices, saves and pickles keep them.

        Parameters
        ----------
        names : Series, dict or list of str
            By cluster, such as ``describe(partition, table).names``. A list has one for each, in
            order. A cluster that is left out keeps its earlier name, or else its number.

        Examples
        --------
        >>> named = CredalPartition.from_labels([0, 1, 0]).with_names({0: "cats", 1: "dogs"})
        >>> named.to_frame()["name"].tolist()
        ['cats', 'dogs', 'cats']
        """
        return wrapped(type(self), naming.with_names(self._rows, names))

    def labels(self) -> Any:
        """The hard partition: the position of a most plausible cluster, of shape (n,).

        Outliers get one too. The label −1 is for an object that no cluster can claim: in the
        background of a density, cut off in a graph, or with no data.
        """
        rows = self._rows
        if isinstance(rows.decode, GivesLabels):
            first, *others = rows.sources
            found = first.map(rows.decode.labels, *others, width=1).result(np.int64)
        else:
            found = rows.result(partial(reports.labels, measures.BestElement(rows.focal)), np.int64)
        return rows.shaped(found, "label")

    def outliers(self) -> Any:
        """Which objects have their largest mass on the empty set, of shape (n,)."""
        rows, empty = self._rows, reports.statuses(self._rows.focal) == reports.OUTLIER
        if isinstance(rows.decode, GivesVerdicts):
            found = reports.verdict_blocks(rows).field(1).map(empty.take).result(bool)
        else:
            found = rows.result(partial(_of_best_set, empty), bool)
        return rows.shaped(found, "outlier")

    def nonspecificity(self) -> float:
        """The mean of Σ m(A) log |A| / log c, with |∅| = c: 0 if all is sure, 1 if nothing is."""
        sizes, c = self._rows.focal.sizes, len(self.frame)
        weights = np.log(np.where(sizes, sizes, c)) / np.log(c) if c > 1 else 1.0 * (sizes == 0)
        total, count = self._rows.reduce(partial(_total_and_count, weights))
        return total / count if count else np.nan

    def fuzzy(self, *, rule: str = "plausibility", noise: bool = False) -> Any:
        """The fuzzy partition: memberships of shape (n, c) that sum to 1.

        Parameters
        ----------
        rule : {"plausibility", "pignistic"}
            What the memberships are in proportion to.
        noise : bool
            Keep the mass of the empty set apart, as one more column.
        """
        _require_rule(rule, "plausibility", "pignistic")
        return measures.memberships(self._rows, pignistic=rule == "pignistic", noise=noise)

    def possibilistic(self) -> Any:
        """The possibilistic partition: each cluster's plausibility, of shape (n, c)."""
        return self.plausibility()

    def rough(self, *, rule: str = "mass") -> Rough:
        """The rough partition: ``lower`` and ``upper`` approximations of the clusters.

        Parameters
        ----------
        rule : {"mass", "dominance"}
            An object's clusters are its set of largest mass, or those whose plausibility reaches
            the largest belief in a single cluster.
        """
        _require_rule(rule, "mass", "dominance")
        if rule == "mass":
            upper = partial(_of_best_set, np.pad(self.focal_sets, [(0, 1), (0, 0)]))
        else:
            upper = decisions.undominated(self._rows.focal)
        sides = (partial(_if_alone, upper), upper)
        return Rough(*(self._rows.result(side, bool, len(self.frame)) for side in sides))

    def ambiguity(self) -> Array:
        """How much each two clusters share, of shape (c, c).

        Each object's plausibilities are scaled to sum to 1. An entry is the sum over the objects of
        the product of those for its two clusters.
        """
        return ambiguity(self._rows)

    def informative_pairs(self, n_neighbors: int = INFORMATIVE_NEIGHBORS) -> Array:
        """The pairs of clusters, of shape (p, 2), among each other's most ambiguous neighbours.

        A clusterer takes them as ``focal_sets``.
        """
        return mutual_pairs(self.ambiguity(), n_neighbors)

    def most_ambiguous(self, n: int = 10) -> pd.DataFrame:
        """The ``to_frame`` rows of up to n ambiguous objects, leaving out those with no data.

        They are ranked by ``score``, their mass on sets of several clusters.
        """
        return reports.extremes(self._rows, self._rows.focal.sizes > 1, n, strict=True)

    def most_outlying(self, n: int = 10) -> pd.DataFrame:
        """The ``to_frame`` rows with most mass on the empty set, which is ``score``."""
        return reports.extremes(self._rows, self._rows.focal.sizes == 0, n)

    def suggest_pairs(self, n: int = 10) -> Array:
        """Up to n pairs of row numbers, of shape (n, 2), that are most worth asking about.

        Each has an object that is torn between two clusters, and then a typical member of its own.
        Give the answers to ``fit`` of ``ECM`` or ``EVCLUS`` as ``must_link`` and ``cannot_link``.
        """
        return suggestions.suggest_pairs(self._rows, n)

    def sample(self, n: int, *, by: str = "balanced", random_state: Any = None) -> pd.Index:
        """The row labels of n objects, as many from each cluster, in the order of the rows.

        A cluster that has too few gives all, and the others make up for it. If the whole partition
        has too few, the sample is shorter than n. Outliers and the label −1 are never drawn.

        Parameters
        ----------
        n : int
            The size of the sample.
        by : {"balanced", "typical", "ambiguous"}
            Which objects a cluster gives: any, at random; its sure ones first, by falling belief;
            or its ambiguous ones, at random.
        random_state : int, Generator or None
            The same integer gives the same rows, for any chunks.

        Returns
        -------
        Index
            In memory, for ``table.loc``. Where the input had no index, they are row numbers.

        Examples
        --------
        >>> labels = np.array([0, 0, 0, 0, 0, 0, 1, 1])
        >>> labels[CredalPartition.from_labels(labels).sample(4, random_state=0)].tolist()
        [0, 0, 1, 1]
        """
        return samples.sample(self._rows, n, by, random_state)

    def same_cluster(self, pairs: Any) -> Array:
        """The belief and the plausibility that two objects are in one cluster, of shape (p, 2).

        ``pairs`` holds p pairs of row numbers. Only those rows' masses come to this process. The
        two are taken as independent, even where a pair names one row twice.

        Examples
        --------
        >>> partition = CredalPartition([[1, 0, 0], [0.5, 0.2, 0.3]], [{0}, {1}, {0, 1}], frame=2)
        >>> partition.same_cluster([[0, 1]]).tolist()
        [[0.5, 0.8]]
        """
        return pairwise.same_cluster(self._rows, pairs)

    def summary(self) -> pd.DataFrame:
        """A row for each cluster, in memory.

        ``size`` counts the objects with its label, which are ``sure``, ``ambiguous`` or
        ``outliers``. ``confused_with`` is the most frequent runner-up of the ambiguous ones. If
        the model has a ``stability_``, the column ``stability`` holds it.
        """
        return reports.summary(self._rows)

    def to_frame(self) -> Any:
        """A pandas or Dask dataframe with a row for each object, and the input's index.

        ``label`` is as in ``labels``, with its ``belief`` and ``plausibility``. ``clusters`` is
        the set that the object is assigned to, as text: for most methods, that of largest mass.
        It is "all" for the set of all clusters, if there are more than two.
        ``status`` says whether it has one cluster (sure), several (ambiguous) or none (outlier).
        ``empty_mass`` is the mass of the empty set. After ``with_names``, ``name`` is the name of
        the label, and missing for −1.
        """
        return reports.to_frame(self._rows)

    def attach(self, table: Any) -> Any:
        """The table, with the columns of ``to_frame`` beside its own.

        Rows are paired by position, however the two are cut into partitions. Another number of
        rows is an error, and so is the same index in another order. To check that, the indexes of
        lazy rows are read at once.

        Parameters
        ----------
        table : dataframe or series
            pandas, Dask, polars or pyarrow, with a row for each object. A column of its own that
            has a name of the results, such as ``label``, becomes ``input_label``.

        Returns
        -------
        dataframe
            With the table's index. It is Dask's if the table or the partition is lazy, and
            otherwise of the table's library.

        Examples
        --------
        >>> pets = pd.DataFrame({"pet": ["cat", "dog"]}, index=[7, 9])
        >>> CredalPartition.from_labels([0, 1]).attach(pets)[["pet", "label", "status"]]
           pet  label status
        7  cat      0   sure
        9  dog      1   sure
        """
        return attachment.attach(self._rows, table)

    def to_parquet(self, path: Any, *, storage_options: dict[str, Any] | None = None) -> None:
        """Write ``to_frame()`` with its index: a file, or for a lazy partition a folder of files.

        It appears only once it is whole, and is quicker than the frame's own ``to_parquet``. An
        index that has the name of a column, such as ``label``, becomes ``input_label``.

        Parameters
        ----------
        path : str or path
            A path or a URL that holds nothing yet. Workers that write must reach it too.
        storage_options : dict, optional
            For fsspec, such as an object store's keys.
        """
        from evdist.belief.parquet import write_results  # which imports zarr

        write_results(self._rows, path, storage_options)

    def to_xarray(self) -> Any:
        """For objects from xarray: the numbers of ``to_frame``, as a Dataset on their dimensions.

        ``status`` is 0 for sure, 1 for ambiguous and 2 for an outlier. It is lazy if the input was.
        """
        if self._rows.cube is None:
            raise ValueError(
                "These objects have no dimensions: they did not come from xarray, or were selected "
                "since. Use to_frame(), or predict_mass on the cube."
            )
        return reports.to_xarray(self._rows)


def _require_rule(rule: str, first: str, second: str) -> None:
    if rule not in (first, second):
        raise ValueError(f"rule must be {first!r} or {second!r}; got {rule!r}.")


def _of_best_set(values: Array, block: MassBlock) -> Array:
    return values[reports.best_sets(block)]


def _if_alone(clusters: Any, block: MassBlock) -> Array:
    chosen = clusters(block)
    return chosen & (chosen.sum(axis=1, keepdims=True) == 1)


def _total_and_count(weights: Array, block: MassBlock) -> tuple[float, int]:
    return float(block.times(weights).sum()), len(block)
