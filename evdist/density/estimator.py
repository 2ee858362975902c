"""DensityClustering: parameters, validation and fitted attributes."""

import os
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from evdist.base import Clusterer, FitContext, FitResult, TrainingData, whole_copy
from evdist.base.parameters import COUNT, POSITIVE, parameter
from evdist.belief import MassBlock, MassRows
from evdist.blocks import Blocks, Progress, RowIndex, Sample, Verbosity, computed, for_many_passes
from evdist.blocks.grid import MOST_AXES
from evdist.blocks.lookup import ChunkLookup
from evdist.blocks.stores import Store, keep_rows, require_reachable
from evdist.compiled.jit import Array
from evdist.density import cuts, lookup, search, smoothing
from evdist.density.adaptive import REACH, WIDEST, Pilot, Widening
from evdist.density.cuts import Cut, Hierarchy
from evdist.density.layout import Axis
from evdist.density.scales import column_scale, grid_floor, rounding_floor
from evdist.density.significance import Noise, copies, significant
from evdist.density.sphere import NOISE, Globe
from evdist.density.tree import MergeTree, PeakTree, build_tree, peak_tree
from evdist.density.windows import Window
from evdist.intake import Table, by_name
from evdist.records import stored
from evdist.upstream import validate_parameters

# Each takes 16 bytes. Those of more objects are found again, from X, whenever they are read.
MOST_KEPT_PLACES = 2**25


class _Setup(NamedTuple):
    """What both the search for a bandwidth and the final density start from."""

    data: TrainingData
    sample: Sample
    window: Window
    shape: Array | None
    pilot: Pilot | None
    progress: Progress


class DensityClustering(Clusterer):
    """Clusters of any shape: the connected components of a Parzen density, with fuzzy degrees.

    Parameters
    ----------
    bandwidth : "auto", float or array of shape (D,)
        σ, in the units of each column. "auto" widens it step by step on a sample, and takes the
        step whose significant peaks are the most, the surest and the steadiest.
    threshold : "auto", "robust", "gradient" or float
        The density t that bounds the clusters. "robust" is the t that can change most with no
        change in them, and "gradient" is max ‖∇d‖ · d^(−1/D). With "auto", each significant peak
        is a cluster with a t of its own, and the objects on its slopes keep its label.
    grid_shape : "auto", int or sequence of D ints
        Cells along each axis. "auto" keeps the density within 1% of the peak of the exact sum.
    kernel : "gaussian" or callable
        An expert's membership function takes signed offsets of shape (m, D), in bandwidths. It
        returns a degree for each row, or one for each offset, which are multiplied along a row.
    metric : {"euclidean", "haversine"}
        With "haversine", X is latitude and longitude in degrees, and ``bandwidth`` one number of
        kilometres. The grid then has three dimensions, and densities are per cubic kilometre.
    min_cluster_size : int
        A cluster of fewer objects joins its neighbour, or the background.
    adaptive : bool or "auto"
        Widen the window of an object that has few others within it, so that thin and wide clusters
        are found together. It needs the Gaussian kernel, the Euclidean metric and up to three
        columns. "auto" does so where it can, unless ``bandwidth`` or ``grid_shape`` is given.
    store : str or path, optional
        A folder or URL under which each fit writes a zarr store of its own.
    verbose : bool or "auto"
        Show progress; "auto" does so for long fits in notebooks and terminals.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters count from the highest peak down, and −1 is background.
    partition_ : CredalPartition
        Its plausibilities are the degrees of membership. Under ``threshold="auto"`` they are scaled
        up, so that the outliers are just the background.
    n_clusters_ : int
    bandwidth_ : array of shape (D,)
    widening_ : float
        How many times wider than that the widest window is.
    threshold_ : float, or array of shape (n_clusters_,) under "auto"
    density_ : array of D dimensions
        The density, which integrates to 1. A Dask array if X is lazy or the grid is large.
    grid_axes_ : tuple of D arrays
        The cells' coordinates along each axis. They skip the stretches that hold no density.
    tree_ : MergeTree
    search_ : dataframe or None
        For each step of the bandwidth search: ``bandwidth_0`` and so on, ``n_clusters``,
        ``score`` and ``chosen``.
    store_ : str or None
        The URL of this fit's zarr group, whose array "density" is ``density_``.

    Notes
    -----
    X has 1 to 4 columns. ``sample_weight`` is the chance that an object is of the kind studied.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, _ = make_moons(2000, noise=0.05, random_state=0)
    >>> model = DensityClustering().fit(X)
    >>> model.n_clusters_
    2
    >>> model.predict([[9.0, 9.0]])
    array([-1])
    """

    _: KW_ONLY
    bandwidth: Any = parameter("auto", POSITIVE, "array-like")
    threshold: float | str = parameter("auto", {"robust", "gradient"}, POSITIVE)
    grid_shape: Any = parameter("auto", COUNT, "array-like")
    kernel: Any = parameter("gaussian", callable)
    metric: str = parameter("euclidean", {"haversine"})
    min_cluster_size: int = parameter(1, COUNT)
    adaptive: bool | str = parameter("auto", "boolean")
    store: Any = parameter(None, str, os.PathLike, None)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored(
        *("bandwidth_", "threshold_", "n_clusters_", "tree_", "search_", "store_", "widening_"),
        axes="_axes",
        gradient="_gradient",
        significance="_significance",
        cut="_cut",
        globe="_globe",
    )
    _globe = cast("Globe | None", None)
    _checkpoints_rows = _samples_first = True
    _if_one_cluster = "Lower the bandwidth or raise the threshold, or try other columns."
    _not_stored = (*Clusterer._not_stored, "_located", "_index")  # noqa: SLF001

    def cut(self, threshold: float | str) -> Self:
        """A fitted copy of this model with another ``threshold``. The density is not made again."""
        check_is_fitted(self)
        other = whole_copy(self).set_params(threshold=threshold)
        validate_parameters(other)
        return other._recut()  # noqa: SLF001

    def subclusters(self, label: int) -> pd.DataFrame:
        """The peaks within a cluster, into which higher thresholds split it, from the tree.

        A peak is a sub-cluster by itself at thresholds from its ``saddle``, where it parts from its
        ``parent``, up to its ``height``. A ``significance`` below 1 could be noise. The other
        columns hold its coordinates, with "_at" after a name that is taken. The first row is the
        cluster's top, and has no parent (−1).
        """
        check_is_fitted(self)
        if label not in range(self.n_clusters_):
            raise ValueError(f"label must be from 0 to {self.n_clusters_ - 1}; got {label!r}.")
        cut, peaks, label = self._cut, peak_tree(self.tree_).peaks, int(label)
        inside = np.flatnonzero((cut.owners == label) & (cut.links >= cut.thresholds[label])) - 1
        top = inside == cut.summits[label]
        columns = {
            "height": peaks.heights[inside],
            "saddle": np.where(top, cut.thresholds[label], peaks.saddles[inside]),
            "parent": np.where(top, -1, peaks.parents[inside]),
            "significance": self._significance[inside],
        }
        index = pd.Index(inside, name="peak")
        at = [a.coordinates(c) for a, c in zip(self._axes, peaks.cells[inside].T, strict=True)]
        names = [f"{name}_at" if name in columns else name for name in density_of(self).names]
        found = np.column_stack(at)
        places = pd.DataFrame(self._globe.degrees(found) if self._globe else found, index, names)
        return pd.concat([pd.DataFrame(columns, index), places], axis=1)

    @property
    def density_(self) -> Any:
        check_is_fitted(self)
        return peak_tree(self.tree_).grid.to_array()

    @property
    def grid_axes_(self) -> tuple[Array, ...]:
        check_is_fitted(self)
        return tuple(axis.coordinates(np.arange(axis.n_cells)) for axis in self._axes)

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        table, progress, self._globe = data.objects, context.progress, None
        if self.metric == "haversine":
            self._globe = self._globe_for(data)
            table = replace(table, values=_points(self._globe, table), names=None)
            data = data._replace(objects=table)
        if table.n_columns > MOST_AXES:
            raise ValueError(
                f"DensityClustering works on a grid of 1 to {MOST_AXES} dimensions, but X has "
                f"{table.n_columns} columns. Select some, or reduce them first with "
                "scikit-learn's PCA(n_components=2), or with dask-ml's for a Dask array."
            )
        if self.store is not None:
            require_reachable(self.store, table.values)
        bandwidth = _for_each_axis(self.bandwidth, "bandwidth", table, float)
        shape = _for_each_axis(self.grid_shape, "grid_shape", table, int)
        window = Window.of(self.kernel, table.n_columns)

        progress.show("sampling")
        sample = data.sample(search.SAMPLE_SIZE, seed=0)
        pilot = self._pilot(sample, bandwidth, table.n_columns)
        setup = _Setup(data, sample, window, shape, pilot, progress)
        self.search_: pd.DataFrame | None = None
        if bandwidth is None:
            bandwidth, self.search_ = (context / "bandwidth").once(partial(self._search, setup))
        self.bandwidth_ = bandwidth[: self.n_features_in_]
        store = None if self.store is None else Store.under(self.store, "density")
        # A store goes with a fit that fails, so its density is made again.
        estimate = partial(self._estimate, setup, bandwidth, store)
        found = estimate() if store else (context / "density").once(estimate)
        self._axes, tree, self._gradient, self._significance, self.widening_, self.store_ = found
        self.tree_ = MergeTree(tree)

        progress.show("labels", 0.8)
        self.__dict__.pop("_lookup", None)
        # The objects' places are kept, so that other cuts need neither the data nor the grid.
        located = lookup.locate(table.finite(), self._axes, self._lookup)
        few = store or located.n_rows <= MOST_KEPT_PLACES
        self._located = keep_rows(located, "objects", store) if few else for_many_passes(located)
        self._index = table.index
        self._apply_threshold()
        return FitResult(masses=self._rows(self._located, self._index))

    def _pilot(self, sample: Sample, bandwidth: Array | None, n_axes: int) -> Pilot | None:
        possible = n_axes in WIDEST and not (self._globe or callable(self.kernel))
        if self.adaptive != "auto" and self.adaptive and not possible:
            raise ValueError(
                f"adaptive=True takes up to {max(WIDEST)} columns, the Gaussian kernel and "
                "metric='euclidean'."
            )
        automatic = possible and bandwidth is None and isinstance(self.grid_shape, str)
        if not (automatic if self.adaptive == "auto" else self.adaptive):
            return None
        scales = np.array([column_scale(column, sample.weights) for column in sample.values.T])
        if bandwidth is not None:
            scales = np.maximum(scales, bandwidth)
        return Pilot.of(sample, search.worth(sample), scales) if scales.all() else None

    def _estimate(self, setup: _Setup, bandwidth: Array, store: Store | None) -> tuple[Any, ...]:
        """The axes, the tree of the density, and what else follows from the whole data."""
        data, sample, window, shape, pilot, progress = setup
        progress.show("density")
        values = data.objects.finite()
        weights = data.weights or values.positions().map(
            partial(np.ones_like, dtype=float), width=1
        )
        extent = smoothing.measure(values, weights, window.reach * bandwidth)
        # A sample holds only its share of an object's other copies.
        n_copies = 1 + (copies(sample.values) - 1) * max(values.n_rows / search.SAMPLE_SIZE, 1)
        size = (extent.weight / extent.norm) ** 2 / n_copies / (NOISE if self._globe else 1)
        widening = Widening.of(pilot, size, bandwidth)
        reach = np.maximum(window.reach, (REACH * widening.most) * bool(pilot))
        window = window._replace(reach=reach)
        kernel = smoothing.Kernel(window, bandwidth, pilot, widening, extent.weight)
        axes = smoothing.lay_out(extent, kernel, shape, self.search_ is not None)
        grid, gradient = smoothing.estimate_density(values, weights, axes, kernel, store)
        progress.show("merge tree", 0.6)
        tree, steps = build_tree(grid), np.array([axis.step for axis in axes])
        noise = Noise.of(size, window.spread * bandwidth, steps, widening.most)
        significance = noise.significance(tree.peaks)
        return axes, tree, gradient, significance, widening.most, store and store.url

    def _globe_for(self, data: TrainingData) -> Globe:
        if data.objects.n_columns != 2:
            raise ValueError(
                "metric='haversine' takes two columns, the latitude and the longitude, but X has "
                f"{data.objects.n_columns}."
            )
        first = str((data.objects.names or [""])[0]).lower()
        if re.search(r"longitude|(\b|_)(lon|long|lng)\b", first):
            raise ValueError("metric='haversine' takes the latitude first, and then the longitude.")
        if np.ndim(self.bandwidth) or np.ndim(self.grid_shape) or callable(self.kernel):
            raise ValueError(
                "metric='haversine' takes one number as bandwidth and as grid_shape, and the "
                "Gaussian kernel."
            )
        return Globe.suiting(*data.sample(search.SAMPLE_SIZE, seed=0)[:2])

    def _search(self, setup: _Setup) -> tuple[Array, pd.DataFrame]:
        data, sample, window, shape, pilot, progress = setup
        if len(sample.values) == 1:
            raise ValueError("A bandwidth cannot be chosen from 1 sample. Give one.")
        columns = sample.values.T
        scales = np.array([column_scale(column, sample.weights) for column in columns])
        scales = np.full(3, scales.max()) if self._globe else scales
        if not scales.all():
            raise ValueError(
                f"X is constant in {data.objects.describe_column(int(scales.argmin()))}, so no "
                "bandwidth can be chosen for it. Leave that column out, or give a bandwidth."
            )
        least = np.array([rounding_floor(column) for column in columns])
        if shape is not None:
            least = np.maximum(least, grid_floor(columns, shape))
        least = np.full(3, least.max()) if self._globe else least
        found, chosen = search.search_bandwidth(
            sample, scales, least, progress, on_sphere=bool(self._globe), pilot=pilot
        )
        # The search uses a Gaussian, and an expert's window takes over its standard deviation.
        bandwidths = found.bandwidths / window.spread
        steps = pd.DataFrame(bandwidths[:, : self.n_features_in_]).add_prefix("bandwidth_")
        steps = steps.assign(
            n_clusters=found.n_clusters, score=found.scores, chosen=steps.index == chosen
        )
        return bandwidths[chosen], steps

    def _apply_threshold(self) -> None:
        peaks = peak_tree(self.tree_).peaks
        if self.threshold == "auto":
            summits = significant(self._significance)
            self._cut = self._large(partial(Cut.around, peaks), summits, 0)
            self.threshold_: Any = self._cut.thresholds.copy()
        else:
            named = {"robust": cuts.robust_threshold(peaks), "gradient": self._gradient}
            self.threshold_ = t = float(named.get(self.threshold, self.threshold))  # type: ignore[arg-type]
            self._cut = self._large(partial(Cut.at, peaks, t), peaks.summits(t), t)
        self.n_clusters_ = len(self._cut.summits)

    def _large(self, cut_of: Callable[[Array], Cut], summits: Array, level: float) -> Cut:
        """The cut on those of the summits whose clusters have enough objects above this level."""
        cut = cut_of(summits)
        if self.min_cluster_size == 1:
            return cut
        if "_located" not in vars(self):
            raise ValueError(
                "A loaded model cannot count its objects for min_cluster_size. Set that to 1 for "
                "this cut, or fit again."
            )
        counts = self._located.reduce(partial(cuts.count_by_peak, len(cut.labels), level))
        return cuts.without_small(cut, cut_of, counts, self.min_cluster_size)

    def _recut(self) -> Self:
        self._apply_threshold()
        if "_located" in vars(self):
            self._remember_partition(self._rows(self._located, self._index))
        return self

    @cached_property
    def _lookup(self) -> ChunkLookup:
        return lookup.lookup_of(peak_tree(self.tree_))

    def _mass_rows(self, table: Table) -> MassRows:
        return self._rows(density_of(self).locate(table), table.index)

    def _rows(self, located: Blocks, index: RowIndex) -> MassRows:
        """Two numbers a row stand for masses on as many sets as the hierarchy is deep."""
        hierarchy, focal = Hierarchy.of(peak_tree(self.tree_).peaks, self._cut)
        decode = _Masses(self._cut, hierarchy)
        options = {"entries": hierarchy.entries, "labelled": True, "decided": True}
        index = index.following(located)
        return MassRows.of_clusters(located, index, focal, decode, hold=computed, **options)


class _Masses(NamedTuple):
    cut: Cut
    hierarchy: Hierarchy

    def __call__(self, located: Array) -> MassBlock:
        return cuts.masses(self.cut, self.hierarchy, located)

    def labels(self, located: Array) -> Array:
        return self.cut.label(located)


class FittedDensity(NamedTuple):
    """What plots and rules read of a fitted model. ``located`` has its objects, if it kept them."""

    axes: list[Axis]
    tree: PeakTree
    cut: Cut
    chunks: ChunkLookup
    names: list[str]
    located: Blocks | None
    globe: Globe | None

    def locate(self, table: Table) -> Blocks:
        return lookup.locate(_points(self.globe, table), self.axes, self.chunks)


def density_of(model: DensityClustering) -> FittedDensity:
    axes, cut, chunks = model._axes, model._cut, model._lookup  # noqa: SLF001
    names = getattr(model, "feature_names_in_", [f"x{k}" for k in range(model.n_features_in_)])
    whole, globe = not model._had_holes, model._globe  # noqa: SLF001
    located = getattr(model, "_located", None) if whole else None
    return FittedDensity(axes, peak_tree(model.tree_), cut, chunks, list(names), located, globe)


def _points(globe: Globe | None, table: Table) -> Blocks:
    return table.finite() if globe is None else table.finite().map(globe.points, width=3)


def _for_each_axis(value: Any, name: str, table: Table, kind: type) -> Any:
    if isinstance(value, str):
        return None
    given, n_axes = np.asarray(by_name(value, table.names, name)), table.n_columns
    typed = given.dtype.kind in ("iu" if kind is int else "iuf")
    fits = typed and given.shape in ((), (n_axes,))
    if not (fits and np.all((given > 0) & (given < np.inf))):
        number = "whole number" if kind is int else "number"
        raise ValueError(
            f"{name} must be a positive {number}, or one for each of the {n_axes} columns; "
            f"got {value!r}."
        )
    return np.broadcast_to(given, n_axes).astype(kind)
