"""The options of ECM and FCM that cannot be combined, with each other or with some input."""

from typing import Any

from evdist.intake import Table
from evdist.intake.sparse import SparseTable
from evdist.pairwise.objects import Matrix
from evdist.pairwise.values import require_square


def require_compatible(model: Any, table: Table) -> None:
    automatic, given_start = model.n_clusters == "auto", not isinstance(model.init, str)
    if automatic and model.n_init not in ("auto", 1):
        raise ValueError(
            f"n_init={model.n_init} needs random starts, but n_clusters='auto' has one."
        )
    if automatic and not isinstance(getattr(model, "focal_sets", ""), str):
        raise ValueError("These focal_sets need a given n_clusters. With 'auto', pass their name.")
    if isinstance(table, SparseTable) and (automatic or model.metric == "mahalanobis"):
        option = "n_clusters='auto'" if automatic else "metric='mahalanobis'"
        raise TypeError(f"{option} takes no wide sparse rows. Reduce them with TruncatedSVD first.")
    if isinstance(table, Matrix):
        require_square(table.values.n_rows, table.n_columns)
        if given_start:
            raise ValueError("init needs coordinates, and metric='precomputed' has none.")


def require_streamable(model: Any, table: Table) -> None:
    if model.metric in ("mahalanobis", "precomputed"):
        raise ValueError(f"partial_fit does not take metric={model.metric!r}. Use fit.")
    if model.n_clusters == "auto" and not hasattr(model, "cluster_centers_"):
        raise ValueError(
            "partial_fit cannot start with n_clusters='auto'. Call fit on a first batch."
        )
    if isinstance(table, SparseTable):
        raise TypeError(
            "partial_fit takes no wide sparse batches. Pass them to fit as one Dask array."
        )
