"""What a report says of one partition: its clusters, its extreme rows, and each row's verdict."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.belief import CredalPartition, MassRows, reports, rows_of
from evdist.belief.masses import wrapped
from evdist.belief.naming import given_names, with_names
from evdist.blocks import RowIndex
from evdist.compiled.jit import Array
from evdist.description import Description, describe
from evdist.description.result import shown_keywords
from evdist.description.wording import trait_sentence

# The length of the lists of the most ambiguous rows and of the strongest outliers.
EXTREME_ROWS = 50
# Only the largest clusters have examples, keywords and traits, which bounds the size of the file.
MAX_DETAILED_CLUSTERS = 1000


class Level(NamedTuple):
    """A partition and its description. Rows go by their numbers in the table.

    Attributes
    ----------
    examples
        The typical rows of each cluster that is detailed.
    """

    rows: MassRows
    description: Description
    examples: dict[Any, list[int]]
    ambiguous: list[int]
    outliers: list[int]

    @classmethod
    def of(cls, partition: CredalPartition, numbered_table: Any) -> "Level":
        rows = rows_of(partition).measured()
        rows = replace(rows, index=RowIndex.of_positions(rows.sources[0]), cube=None)
        partition = wrapped(CredalPartition, rows)
        description = describe(partition, numbered_table)
        # A typical text shows what a cluster's keywords mean, which its surest row may not.
        texts = description.texts.index
        texts = texts[texts.get_level_values(0).isin(shown_keywords(description).index)]
        typical = _grouped(description.typical.index) | _grouped(texts)
        detailed = description.clusters["size"].nlargest(MAX_DETAILED_CLUSTERS).index
        outlying = partition.most_outlying(EXTREME_ROWS)
        return cls(
            rows,
            description,
            {cluster: typical.get(cluster, []) for cluster in detailed},
            partition.most_ambiguous(EXTREME_ROWS).index.tolist(),
            outlying.index[outlying["status"] == "outlier"].tolist(),
        )

    def renamed(self, names: Any) -> "Level":
        """With the user's names, if any, in place of those that ``describe`` has found."""
        if names is None:
            return self
        found = self.description.names
        given = given_names(with_names(with_names(self.rows, found), names))
        renamed = pd.Series(given, found.index, name=found.name)
        return self._replace(description=replace(self.description, names=renamed))

    @property
    def listed_rows(self) -> list[int]:
        """The rows that the page must hold, whether or not its sample has them."""
        examples = (row for own in self.examples.values() for row in own)
        return [*examples, *self.ambiguous, *self.outliers]

    def contents(self, positions: Array) -> dict[str, Any]:
        """For ``page.js``, which knows a row by its place among these sorted positions."""
        shown = self.rows.take(positions)
        standings = shown.map(reports.Ranking.of(shown.focal).standings, width=3)
        labels, statuses, rivals = standings.compute()
        return {
            "n_clusters": len(self.rows.frame),
            "clusters": self._clusters(positions),
            "labels": labels.tolist(),
            "statuses": statuses.tolist(),
            "rivals": rivals.tolist(),
            "ambiguous": np.searchsorted(positions, self.ambiguous).tolist(),
            "outliers": np.searchsorted(positions, self.outliers).tolist(),
        }

    def _clusters(self, positions: Array) -> list[dict[str, Any]]:
        """In the order of their labels, and then the rows with the label −1, if there are any."""
        described = self.description
        label_of = {cluster: label for label, cluster in enumerate(self.rows.frame)}
        keywords = _grouped(shown_keywords(described)["keyword"].items())
        traits = _grouped(
            (cluster, trait_sentence(*trait[:4]))
            for cluster, *trait in described.traits.itertuples()
        )
        names, found = described.names.to_dict(), []
        for cluster, own in described.clusters.to_dict("index").items():
            shares = np.nan_to_num([own[status] for status in reports.STATUS.categories])
            detailed, stability = cluster in self.examples, own.get("stability")
            found.append(
                {
                    "label": label_of.get(cluster, -1),
                    "id": str(cluster),
                    "name": names.get(cluster, "No cluster"),
                    "size": own["size"],
                    "counts": np.rint(shares * own["size"]).astype(int).tolist(),
                    "stability": None if pd.isna(stability) else round(stability, 3),
                    "rival": label_of.get(own["confused_with"]),
                    "keywords": keywords.get(cluster, []) if detailed else [],
                    "traits": traits.get(cluster, []) if detailed else [],
                    "examples": np.searchsorted(positions, self.examples.get(cluster, [])).tolist(),
                }
            )
        return found


def _grouped(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)
