"""Labels that conflict with the evidence of their objects' neighbours."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from evdist.base import FitResult, TrainingData
from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.blocks.few import rows_at
from evdist.compiled.jit import Array
from evdist.eknn.classifier import EKNNClassifier
from evdist.intake import Table
from evdist.neighbors.edges import Edges


class Auditor(EKNNClassifier):
    """The fit behind ``label_issues``, whose table it leaves as ``issues_``."""

    _takes_unlabelled = True

    def _left_out(self, graph: Edges, objects: Table | Edges) -> MassRows:
        """Each training row's masses from its neighbours in ``graph``, without its own label."""
        if (places := self._neighborhood.places) is not None:
            # Each row takes the neighbours of its node. An unlabelled row has no node (−1), and
            # takes those of node 0: the table drops it anyway.
            places = places.map(partial(np.maximum, 0))
            distances, ids = (rows_at(own, places) for own in (graph.distances, graph.ids))
            graph = replace(graph, distances=distances, ids=ids)
        return self._mass_rows(graph.indexed_like(objects) if isinstance(objects, Table) else graph)

    def _remember(self, data: TrainingData, result: FitResult) -> None:
        """Set ``issues_`` from the given labels and the fit's leave-one-out masses."""
        labels, masses = cast(tuple[MassRows, MassRows], (data.labels, result.masses))
        if data.gaps and data.gaps.counts:  # rows with no data were dropped: keep the others' index
            index = data.gaps.index.select(data.gaps.kept).following(masses.sources[0])
            masses = replace(masses, index=index)
        self.issues_ = _rank_issues(labels, masses, self.classes_)


def _rank_issues(labels: MassRows, left_out: MassRows, classes: Array) -> Any:
    """The labelled objects, by falling conflict with the masses that the others give them.

    Conflict is the mass on pairs of disjoint sets. ``_to_frame`` makes the table's rows from a
    given class, a likelier one and that conflict, and drops the objects with no label.
    """
    compare = partial(_compare_labels, labels.focal, labels.focal.overlaps(left_out.focal).sign())
    labels = labels.aligned(left_out.sources[0], "y")
    columns = left_out.map(left_out.beside(labels, compare), *labels.sources, width=len(classes))
    none = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
    table = left_out.index.frame(columns, partial(_to_frame, classes), none)
    return table.sort_values("conflict", ascending=False)


def _compare_labels(
    focal: FocalSets, meets: Any, others: MassBlock, own: MassBlock
) -> tuple[Any, ...]:
    """The given class or −1, the neighbours' class, and the conflict κ between the two.

    ``own`` are the labels, on ``focal``. ``meets`` marks which of those sets meet which of the
    sets of the neighbours' masses, ``others``.
    """
    votes = own.times(focal.votes())
    agreement = (own.times(meets) * others.dense(meets.shape[1])).sum(axis=1)
    given = np.where(votes.any(axis=1), votes.argmax(axis=1), -1)
    return given, others.labels, np.clip(1 - agreement, 0, 1)


def _to_frame(classes: Array, columns: tuple[Array, ...], index: pd.Index) -> pd.DataFrame:
    """The table of a block's labelled rows, from ``_compare_labels``, with the classes' names."""
    given, likelier, conflict = columns
    table = {"label": classes[given], "likelier": classes[likelier], "conflict": conflict}
    return pd.DataFrame(table, index)[given >= 0]
