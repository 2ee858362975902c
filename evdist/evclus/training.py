"""Training NN-EVCLUS: the network copies the pool's masses, then lowers the stress by mini-batches.

From random weights alone it would often leave a cluster empty, which the pool's starts do not.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from evdist.base import Outcome, iterate
from evdist.belief import FocalSets
from evdist.blocks import refuse_if_huge
from evdist.compiled.jit import Array, frozen
from evdist.evclus.equations import meeting
from evdist.evclus.kernels import Bars, similarities
from evdist.evclus.network import Inputs, Layers, as_metric_sees, hint_loss, softmax, stress_loss
from evdist.evclus.search import NEGLIGIBLE_STRESS, EvclusSettings
from evdist.optimize.adam import Adam
from evdist.pairwise.objects import BY_UNITS, Measured

# A row meets about as many others as it has partners by default, and some of its own cluster.
BATCH_ROWS, BATCH_A_CLUSTER, MOST_BATCH_ROWS = 128, 2, 256
# The batches are measured once, into at most 128 MiB. Where rows are few, each is in several.
FEWEST_BATCHES, MOST_BATCHES, BATCHES_A_ROW = 16, 256, 4
# On nine public sets, a third or three times the first rate changed the mean ARI by under 0.005.
COPY_EPOCHS, COPY_RATE, FIRST_RATE, RATE_DECAY = 100, 0.01, 0.001, 0.7
# On seven public sets, 0.03 to 0.3 helped the objects that no hint names the most.
HINT_WEIGHT = 0.1
# The numbers in the training sample: 128 MiB of float64.
SAMPLE_VALUES = 2**24


class Training(NamedTuple):
    """The fields of ``Adam``, and the stress over the mini-batches of each epoch so far."""

    search: tuple[Any, ...]
    stresses: tuple[float, ...] = ()


def train(
    objects: Measured,
    members: Array,
    mass: Array,
    focal: FocalSets,
    d0: float,
    bars: Bars,
    settings: EvclusSettings,
) -> tuple[Inputs, Layers, Outcome[Training]]:
    """Start from the ``mass`` of the pool's ``members``. One pass, which reads a sample."""
    generator, source = np.random.default_rng(settings.seed), objects.against(members)[0]
    sizes = (source.width, *settings.hidden_layers, len(focal))
    n_weights = sum((m + 1) * n for m, n in pairwise(sizes))
    # Adam holds about eight vectors of the weights at once.
    refuse_if_huge(64 * n_weights, "Training the network", "Use smaller hidden_layers.")
    size = min(max(BATCH_ROWS, BATCH_A_CLUSTER * focal.n_elements), MOST_BATCH_ROWS, source.n_rows)
    count = min(source.n_rows, MOST_BATCHES * size, max(SAMPLE_VALUES // source.width, size))
    drawn = generator.choice(source.n_rows, count, replace=False)
    read = np.union1d(drawn, bars.rows)
    rows, hinted = source.take(read).compute(), np.searchsorted(read, bars.rows)
    n_batches = np.clip(BATCHES_A_ROW * count // size, FEWEST_BATCHES, MOST_BATCHES)
    batches = _batches(np.searchsorted(read, drawn), size, n_batches, generator)
    between = np.array([objects.against(rows[own])[1](rows[own]) for own in batches])
    similarity = similarities(frozen(between.reshape(-1, size)), d0).reshape(between.shape)
    mean_square = max(np.square(1 - similarity).mean() * size / (size - 1), NEGLIGIBLE_STRESS)

    read_inputs = _fit_inputs(members, str(objects.metric))
    layers = _copy_masses(Layers.random(sizes, generator), read_inputs(members), mass, generator)
    inputs, meets, not_empty = read_inputs(rows), meeting(focal), focal.sizes > 0
    hints = _batches(np.arange(len(hinted)), min(size, len(hinted)), n_batches, generator)

    def epoch(state: Training) -> tuple[Training, float]:
        search, total, number = Adam(*state.search), 0.0, len(state.stresses)
        for k in np.random.default_rng([settings.seed, number]).permutation(n_batches):
            now = Layers(sizes, search.point)
            signals = now.forward(inputs[np.append(batches[k], hinted[hints[k]])])
            loss, slopes = stress_loss(signals[-1][:size], similarity[k], meets)
            if len(hinted):
                pulls = hint_loss(signals[-1][size:], ~bars.sets[hints[k]], not_empty)[1]
                slopes = np.vstack([slopes, HINT_WEIGHT / size * pulls])
            search = search.step(now.gradient(signals, slopes), FIRST_RATE * RATE_DECAY**number)
            total += loss / n_batches / mean_square
        change = abs(state.stresses[-1] - total) / max(total, NEGLIGIBLE_STRESS) if number else 1
        return Training(tuple(search), (*state.stresses, total)), change

    start, context = Training(tuple(Adam.at(layers.weights))), settings.context
    outcome = iterate(epoch, start, max_iter=settings.max_iter, tol=settings.tol, context=context)
    return read_inputs, Layers(sizes, outcome.state.search[0]), outcome


def _batches(rows: Array, size: int, count: int, generator: np.random.Generator) -> Array:
    """``count`` sets of ``size`` different rows, which take all the rows in turn."""
    each = len(rows) // size if size else count
    turns = [generator.permutation(rows)[: each * size] for _ in range(-(-count // each))]
    return np.concatenate(turns)[: count * size].reshape(count, size)


def _fit_inputs(members: Array, metric: str) -> Inputs:
    """A typical input is about 1 in size. The columns keep their proportions if the metric does."""
    rows = as_metric_sees(members, metric)
    origin = np.median(rows, axis=0)
    squares = np.square(rows - origin)
    squares = squares.mean(axis=1, keepdims=True) if metric in BY_UNITS else squares
    units = [np.median(own[own > 0]) ** 0.5 if own.any() else 1.0 for own in squares.T]
    return Inputs(metric, origin, np.array(units))


def _copy_masses(
    layers: Layers, inputs: Array, mass: Array, generator: np.random.Generator
) -> Layers:
    """Lower the cross-entropy between the network's masses and these."""
    search, size = Adam.at(layers.weights), min(BATCH_ROWS, len(mass))
    count = COPY_EPOCHS * max(len(mass) // size, 4)
    for step, batch in enumerate(_batches(np.arange(len(mass)), size, count, generator)):
        signals = layers.forward(inputs[batch])
        slopes = (softmax(signals[-1]) - mass[batch]) / size
        search = search.step(layers.gradient(signals, slopes), COPY_RATE * (1 - step / count))
        layers = layers._replace(weights=search.point)
    return layers
