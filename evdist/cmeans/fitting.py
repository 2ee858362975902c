"""The steps of a fit of ECM or FCM.

The core is: draw a sample, ``search`` it for the prototypes and parameters, ``refine`` those in
passes over all the objects, and label them. Distances, peaks and shapes are steps before that core,
and hints take the place of its passes and labels. Batches have their own steps, in ``stream.py``.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from sklearn.exceptions import ConvergenceWarning

from evdist.advice import term
from evdist.base import FitContext, FitResult, Outcome, TrainingData
from evdist.base.hints import Hints, violated
from evdist.base.parameters import unless_auto
from evdist.base.pinned import Pinned
from evdist.base.starts import given_centers, require_enough_objects
from evdist.belief import MassRows
from evdist.blocks import Sample, array_limit, for_many_passes, refuse_if_huge, warn
from evdist.centers import FEW_CENTERS, scaling_of
from evdist.cmeans import diagnosis, peaks
from evdist.cmeans.base import FittedCMeans, is_small_table
from evdist.cmeans.driver import LEAST_GAIN_OF_MANY, Data, refine
from evdist.cmeans.evaluation import Plain
from evdist.cmeans.hinted import Hinted, follow_hints
from evdist.cmeans.model import Model, ScaledModel
from evdist.cmeans.reading import Reading
from evdist.cmeans.relational import embedded
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.search import MANY_GAIN, CMeansSettings, Start, search
from evdist.cmeans.truncation import N_NEAREST, FromNearest
from evdist.compiled.jit import Array
from evdist.intake import Table
from evdist.intake.sparse import SparseTable
from evdist.pairwise.objects import Matrix
from evdist.pairwise.values import unit_rows

# The sample has this many rows, in which a cluster of 0.1% still shows with 50. Wide rows are
# fewer, to 64 MiB of float64, but stay 100 a cluster, which place it to within a tenth of its
# radius.
SAMPLE_ROWS, SAMPLE_ROWS_A_CLUSTER, SAMPLE_VALUES = 50_000, 100, 2**23
# Among many clusters, steps on the sample gain more for their time than passes do, so it has the
# 256 rows a cluster that faiss takes. It stops at 1 GiB of float32, but not below a few a cluster.
MANY_ROWS_A_CLUSTER, MOST_SAMPLE_VALUES, LEAST_ROWS_A_CLUSTER = 256, 2**28, 4
# Estimates of a fit's peak memory, by which one that is too large is refused. It holds about 6
# float64 for each pair of clusters, 8 for a prototype's coordinate and 32 for an entry of a shape.
BYTES_A_PAIR, BYTES_A_COORDINATE, BYTES_A_SHAPE_ENTRY = 48, 64, 256
# The same among many clusters: for a sampled row beside its values, and for the 64 neighbours that
# are listed for a prototype.
BYTES_A_ROW, BYTES_A_LIST = 512, 4096


class CMeans(FittedCMeans):
    """FCM is ECM on single clusters, so the two differ only in their parameters."""

    #: Whether, with a given β, prototypes stay on their belief peaks.
    _keeps_peaks: ClassVar[bool] = False
    _samples_first = True
    #: What breaking a hint costs, for the method that takes hints.
    constraint_weight: Any = None

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        self._metric, self._embedding, self._pinned = self.metric, None, None
        self._reservoir: dict[str, Any] | None = None
        self.__dict__.pop("_n_added", None)
        data, table, settings = self._prepare(data, context)

        # Place the prototypes on a sample, and choose α, β, δ and the pairs there.
        context.progress.show("sampling")
        size = _sample_size(settings, table.n_columns)
        drawn = self._sample(data, table, size, settings.seed)
        scaling = scaling_of(drawn.values, drawn.weights)
        small = is_small_table(table, settings.focal, by_kmeans=settings.alpha is None)
        sample = ScaledSample.of(drawn.values, drawn.weights, scaling, small, overwrite=True)
        reading = Reading(small, scaling, table.dtype, sample.sparse)
        objects = Data.of(self._points(table.values), data.weights, reading)
        if len(sample.values) == table.values.n_rows:
            objects = objects._replace(whole=sample)
        objects.compile_passes(settings)
        scaled = settings.within(scaling)
        stage = (context / "start").once(
            lambda: search(sample, scaled, context.progress).to_stage()
        )
        start = Start.of_stage(**stage)

        # Alternate masses and prototypes over all the objects, and on the sample between the
        # passes. From given prototypes, these are the textbook's iterations and nothing else.
        n_rows, model, criterion, pinned = table.values.n_rows, start.model, None, None
        between = sample if isinstance(self.init, str) and n_rows > 2 * size else None
        passes = partial(refine, objects, between, scaled, context / "passes")
        ample = size >= min(n_rows, len(model.centers) / LEAST_GAIN_OF_MANY)
        if data.hints and self.constraint_weight:
            context.progress.show("following the hints")
            hinted = Hinted.of(data.hints, objects)
            model, hinted = follow_hints(hinted, sample, model, scaled, self.constraint_weight)
            model, _, outcome = passes(model, hinted.adjust)
            pinned = hinted.pinned(model)
        elif start.gains and ample and settings.tol is None:  # a pass would gain too little
            outcome = Outcome[Any](model, list(start.gains), MANY_GAIN)
        else:
            model, criterion, outcome = passes(model)

        # Label the objects, and say what may be wrong with the fit.
        context.progress.show("labelling", 1.0)
        self._remember_model(ScaledModel(model, scaling, None))
        self._remember_reach(model, sample)
        masses = self._pin(self._mass_rows(table), table, data.hints, pinned)
        masses, labels = self._remember_totals(masses, model, sample, objects, criterion)
        problems = diagnosis.of_fit(self._fitted(), sample, table, settings, self._metric)
        problems += self._embedding.problems() if self._embedding else []
        if self._given_count and not (sample.sparse or problems):
            diagnosis.warn_if_no_structure(ScaledModel(model, scaling, None), sample, self._metric)
        by_units = self.metric in ("euclidean", "cosine") and not sample.sparse
        warnings = list(map(ConvergenceWarning, problems))
        return FitResult(outcome, drawn if by_units else None, masses, warnings, labels)

    def _prepare(
        self, data: TrainingData, context: FitContext
    ) -> tuple[TrainingData, Table, CMeansSettings]:
        """Reduce the variants to rows of coordinates and the settings of a plain fit on those."""
        self.__dict__.pop("decision_graph_", None)
        table, hints = data.objects, bool(data.hints and self.constraint_weight)
        self._require_compatible(table)
        if self._given_count:
            self._warn_if_set("n_neighbors", unused_since="n_clusters is given")
        settings = self._settings(table, context.seed, self._given_count or 1, hints=hints)
        self._check_sizes(table, settings)
        if isinstance(table, Matrix):  # distances become coordinates
            count = settings.focal.n_elements
            self._embedding, table = embedded(table, count, context, **data.besides())
        if self._given_count is None:  # peaks give the number of clusters, and the start
            settings = self._from_peaks(data, table, context, hints=hints)
            data = data._replace(screening=None)  # a checkpoint has the peaks: do not start again
        if self.metric == "mahalanobis":  # each cluster gets a shape
            settings = replace(settings, n_shaped=table.values.n_rows)
        return data, table, settings

    def _remember_totals(
        self, masses: MassRows, model: Model, sample: ScaledSample, objects: Data, criterion: Any
    ) -> tuple[MassRows, Any]:
        """Note the clusters' sizes and J, which is measured here unless a pass has given it.

        Return the masses, and their labels if measuring J has found them.

        ``criterion`` is J over the total weight, or None.
        """
        decode, labels = masses.decode, None
        if isinstance(decode, FromNearest):
            # In memory, one search for the nearest prototypes then serves the masses too.
            masses = replace(masses, sources=(for_many_passes(masses.sources[0]),))
            criterion, shares, labels = objects.summarize(masses)
        else:
            shares = model.counts(sample.sums_for(model))
        if criterion is None and isinstance(decode, Plain) and masses.hold:
            # numpy makes the masses for J, and the partition will not keep them for the labels.
            criterion, _, labels = objects.summarize(masses)
        elif criterion is None:
            criterion = objects.criterion(model)
        self._counts = shares * objects.total_weight
        self._remember_criterion(criterion, objects)
        return masses, labels

    def _sample(self, data: TrainingData, table: Table, size: int, seed: int) -> Sample:
        """About ``size`` rows. The cosine scales them, but leaves zeros to the screening."""
        convert = partial(unit_rows, keep_zeros=True) if self.metric == "cosine" else None
        return data._replace(objects=table).sample(size, seed, convert)

    def _from_peaks(
        self, data: TrainingData, table: Table, context: FitContext, *, hints: bool
    ) -> CMeansSettings:
        """The settings of a fit that starts with a prototype on each belief peak."""
        context.progress.show("finding belief peaks")
        drawn = self._sample(data, table, peaks.PEAK_ROWS, context.seed)
        count = unless_auto(self.n_neighbors, int)
        find = partial(peaks.decision_graph, drawn, count, context.seed)
        self.decision_graph_ = (context / "peaks").once(find)
        init = drawn.values[self.decision_graph_["peak"].to_numpy()].astype(float)
        settings = self._settings(table, context.seed, len(init), hints=hints)
        fixed = settings.beta is not None and self._keeps_peaks
        return replace(settings, init=init, fixed=fixed)

    def _pin(
        self, rows: MassRows, table: Table, hints: Hints | None, pinned: Pinned | None
    ) -> MassRows:
        """Give the hinted objects their ``pinned`` masses, and note the hints that stay broken.

        Gives the masses ``rows`` with those in place, and sets ``violated_`` for ECM.
        """
        if hints and pinned:
            self._pinned = pinned
            rows = pinned._replace(rows=hints.places).over(rows, self._evaluator(table).squares)
        if self.constraint_weight is not None:
            self.violated_ = violated(hints, rows, pinned and pinned.labels)
        if hints and pinned and self._given_count is None:
            broken = (~hints.kept(pinned.labels) & ~hints.together).sum()
            if broken:
                warn(
                    f"The clusters that were found break {broken:,} of the hints to keep objects "
                    f"apart. If those are right, give a higher {term('n_clusters')}."
                )
        return rows

    def _options(self, n_clusters: int, *, truncated: bool) -> dict[str, Any]:
        """The settings in which the two methods differ."""
        raise NotImplementedError

    def _may_truncate(self) -> bool:
        """Whether the parameters allow masses from each object's nearest prototypes alone."""
        return False

    def _settings(
        self, table: Table, seed: int, n_clusters: int, *, hints: bool = False
    ) -> CMeansSettings:
        """The parameters as ``search`` takes them, for this table and number of clusters."""
        plain = not (hints or isinstance(table, SparseTable) or self.metric == "mahalanobis")
        truncated = n_clusters > FEW_CENTERS and plain and self._may_truncate()
        if not truncated:
            refuse_too_many_pairs(n_clusters)
        init = given_centers(self, table)
        init = _directions(init) if init is not None and self.metric == "cosine" else init
        settings = CMeansSettings(
            beta=unless_auto(self.beta, float),
            init=init,
            n_init=unless_auto(self.n_init, int),
            max_iter=self.max_iter,
            tol=unless_auto(self.tol, float),
            seed=seed,
            n_nearest=N_NEAREST if truncated else 0,
            **self._options(n_clusters, truncated=truncated),
        )
        if settings.pairs == "informative":
            refuse_too_many_pairs(n_clusters)
        return settings

    def _check_sizes(self, table: Table, settings: CMeansSettings) -> None:
        """Refuse a fit with too few objects, or whose arrays would pass the size limit."""
        shape = (settings.focal.n_elements, table.n_columns)
        require_enough_objects(table, shape[0])
        size = BYTES_A_COORDINATE * math.prod(shape)
        refuse_if_huge(size, "The prototypes", "Use fewer columns.")
        if settings.n_nearest:
            rows = min(_sample_size(settings, shape[1]), table.values.n_rows)
            size += rows * (2 * shape[1] * table.dtype.itemsize + BYTES_A_ROW)
            size += shape[0] * BYTES_A_LIST
            remedy = "Use fewer clusters or columns."
            refuse_if_huge(size, "The prototypes and their sample", remedy)
        if self.metric == "mahalanobis":
            size = BYTES_A_SHAPE_ENTRY * math.prod(shape) * table.n_columns
            refuse_if_huge(size, "The shapes", "Use fewer columns, such as principal components.")


def _sample_size(settings: CMeansSettings, width: int) -> int:
    """How many rows of ``width`` columns the sample should have."""
    n_clusters = settings.focal.n_elements
    each = MANY_ROWS_A_CLUSTER if settings.n_nearest else SAMPLE_ROWS_A_CLUSTER
    wanted = min(each * n_clusters, MOST_SAMPLE_VALUES // width)
    return max(min(SAMPLE_ROWS, SAMPLE_VALUES // width), wanted, LEAST_ROWS_A_CLUSTER * n_clusters)


def refuse_too_many_pairs(n_clusters: int) -> None:
    """Refuse so many clusters that a c × c table would pass the size limit."""
    most = math.isqrt(array_limit() // BYTES_A_PAIR)
    remedy = (
        f"Use at most {most}, or a default fit of ECM on dense rows, which needs no such table."
    )
    refuse_if_huge(BYTES_A_PAIR * n_clusters**2, "All pairs of the clusters", remedy)


def _directions(centers: Array) -> Array:
    """The given starting prototypes, scaled to length 1 for the cosine."""
    if not centers.any(axis=1).all():
        raise ValueError("init has a row of zeros, which has no direction under the cosine.")
    return unit_rows(centers)
