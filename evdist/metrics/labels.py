"""Finding the labels that an object's neighbours contradict."""

from typing import Any

from evdist.eknn.audit import Auditor


def label_issues(
    X: Any,
    y: Any,
    *,
    n_neighbors: int = 10,
    metric: str = "euclidean",
    missing: str = "raise",
    random_state: Any = 0,
) -> Any:
    """Rank the labelled objects by how far their neighbours contradict their labels.

    Each object's neighbours are combined as in ``EKNNClassifier``, without it or its copies.

    Parameters
    ----------
    X : array or dataframe of shape (n, d), or NeighborGraph
    y : array of shape (n,), or Masses
        Objects whose label is −1, None, NaN or vacuous are left out.
    n_neighbors, metric, missing, random_state
        As in ``EKNNClassifier``.

    Returns
    -------
    DataFrame
        On the index of X, from the largest ``conflict`` down, and lazy if X is. ``label`` is the
        given class, ``likelier`` the one that the neighbours support most, and ``conflict`` their
        mass on what the label rules out.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(200, centers=[[0, 0], [9, 0]], random_state=0)
    >>> y[7] = 1 - y[7]
    >>> label_issues(X, y).head(1).round(1)
       label  likelier  conflict
    7      0         1       1.0
    """
    options = {"metric": metric, "missing": missing, "random_state": random_state}
    return Auditor(n_neighbors, **options).fit(X, y).issues_
