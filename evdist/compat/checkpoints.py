"""Checkpoints that a release with other defaults began."""

from typing import Any

# What was done by default, for parameters that are newer or have another default now.
_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "ECM": {"metric": "euclidean", "alpha": 1, "outlier_share": 0.01, "tol": 1e-4},
    "FCM": {"metric": "euclidean"},
    "EVCLUS": {"focal_sets": "simple"},
    "EKNNClus": {"sample_size": 5000},
}
# The releases whose checkpoints were made with those defaults. 0.1 did not record its version.
_FORMER_UNTIL = {"ECM": (None,), "FCM": (None,)} | dict.fromkeys(
    ("EVCLUS", "EKNNClus"), (None, "0.2.0")
)


def former_defaults(estimator: str, version: str | None) -> dict[str, Any]:
    """The defaults of this release that have changed since."""
    return _FORMER_DEFAULTS[estimator] if version in _FORMER_UNTIL.get(estimator, ()) else {}


def has_other_stages(estimator: str, version: str | None) -> bool:
    """Whether this release's fit took other steps than today's, which must then start again."""
    return estimator in ("EVCLUS", "EKNNClus") and bool(former_defaults(estimator, version))
