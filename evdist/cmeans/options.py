"""The parameters that ECM and FCM share, and which cannot go with others or with some input."""

from dataclasses import KW_ONLY
from numbers import Real
from typing import Any

from evdist.base import Clusterer
from evdist.base.parameters import COUNT, RANDOM_STATE, parameter, unless_auto
from evdist.blocks import Verbosity
from evdist.intake import Table
from evdist.intake.sparse import SparseTable
from evdist.pairwise.objects import Matrix
from evdist.pairwise.values import require_square
from evdist.upstream import Interval


class SharedParameters(Clusterer):
    n_clusters: int | str = parameter(8, COUNT, {"auto"})
    _: KW_ONLY
    beta: float | str = parameter("auto", Interval(Real, 1, None, closed="neither"))
    metric: str = parameter("euclidean", {"cosine", "mahalanobis", "precomputed"})
    n_neighbors: int | str = parameter("auto", COUNT)
    init: Any = parameter("k-means++", "array-like")
    n_init: Any = parameter("auto", COUNT)
    max_iter: int = parameter(300, COUNT)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    @property
    def _given_count(self) -> int | None:
        return unless_auto(self.n_clusters, int)

    def _require_compatible(self, table: Table) -> None:
        """Refuse parameters that cannot go with each other, or with this kind of input."""
        automatic, given_start = self.n_clusters == "auto", not isinstance(self.init, str)
        if automatic and self.n_init not in ("auto", 1):
            raise ValueError(
                f"n_init={self.n_init} needs random starts, but n_clusters='auto' has one."
            )
        if automatic and not isinstance(getattr(self, "focal_sets", ""), str):
            raise ValueError(
                "These focal_sets need a given n_clusters. With 'auto', pass their name."
            )
        if isinstance(table, SparseTable) and (automatic or self.metric == "mahalanobis"):
            option = "n_clusters='auto'" if automatic else "metric='mahalanobis'"
            raise TypeError(
                f"{option} takes no wide sparse rows. Reduce them with TruncatedSVD first."
            )
        if isinstance(table, Matrix):
            require_square(table.values.n_rows, table.n_columns)
            if given_start:
                raise ValueError("init needs coordinates, and metric='precomputed' has none.")

    def _require_streamable(self, table: Table) -> None:
        if self.metric in ("mahalanobis", "precomputed"):
            raise ValueError(f"partial_fit does not take metric={self.metric!r}. Use fit.")
        if self.n_clusters == "auto" and not hasattr(self, "cluster_centers_"):
            raise ValueError(
                "partial_fit cannot start with n_clusters='auto'. Call fit on a first batch."
            )
        if isinstance(table, SparseTable):
            raise TypeError(
                "partial_fit takes no wide sparse batches. Pass them to fit as one Dask array."
            )
