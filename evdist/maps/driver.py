"""The layout of a graph: its start, and rounds of steps, each of which is one task."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from evdist.base import FitContext, iterate
from evdist.blocks import Blocks, block_rows, cut, near
from evdist.blocks.threads import in_free_threads
from evdist.compiled.jit import Array, frozen
from evdist.graph.undirected import UndirectedGraph
from evdist.maps.kernels import SlicedGraph, move_slices
from evdist.maps.starts import principal_components, start_coordinates
from evdist.maps.weights import neighbor_weights
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.edges import Searchable

# A round is what the progress bar counts and a checkpoint keeps. More steps keep more neighbours
# together; 500 are enough to pass umap-learn's mean scores on the real sets.
N_ROUNDS, STEPS_A_ROUND = 10, 50
# The rate falls linearly from RATE to 0. The repulsion γ rises to REPULSION over the share RISE of
# the steps, so that groups gather before they spread. All three were tuned on the real sets of
# benchmarks/bench_maps.py, where a change by a third moves the mean scores by about 0.005 at most.
RATE, REPULSION, RISE = 3.0, 15.0, 0.2
# A thread takes this many edges at a time: about 0.2 ms, several times the cost of handing over.
THREAD_EDGES = 2**18


class Layout(NamedTuple):
    coordinates: Blocks
    n_rounds: int = 0


def lay_out(
    lengths: Blocks, ids: Blocks, index: Searchable | None, width: int, context: FitContext
) -> Blocks:
    """The coordinates of nodes with these lists of neighbours, in ``width`` dimensions."""
    context.progress.show("starting the map")
    graph = UndirectedGraph.of_neighbors(lengths, ids, neighbor_weights, power=1)
    components = principal_components(index, width) if isinstance(index, CellIndex) else []
    columns = (near(own, graph.blocks) for own in components)
    start = graph.at_once(partial(start_coordinates, width, context.seed), *columns)
    sliced = graph.at_once(partial(SlicedGraph.of, seed=context.seed)).persist()
    state = Layout(replace(start, width=width).persist())
    del graph, start  # the steps need only the sliced copy of the edges

    def run_round(state: Layout) -> tuple[Layout, float]:
        steps = partial(_run_steps, context.seed, state.n_rounds)
        moved = sliced.map(steps, state.coordinates, width=width).persist()
        [change] = moved.map(_mean_move, state.coordinates).gather()
        return Layout(moved, state.n_rounds + 1), change

    outcome = iterate(run_round, state, max_iter=N_ROUNDS, tol=0, context=context / "layout")
    return outcome.state.coordinates.align(cut(ids.n_rows, block_rows(width))).persist()


def _run_steps(seed: int, n_rounds: int, graph: SlicedGraph, coordinates: Array) -> Array:
    graph, old = graph.frozen(), graph.padded(coordinates)
    new, n_steps = np.zeros_like(old), N_ROUNDS * STEPS_A_ROUND
    for step in range(n_rounds * STEPS_A_ROUND, (n_rounds + 1) * STEPS_A_ROUND):
        rate, repulsion = RATE * (1 - step / n_steps), REPULSION * min(step / n_steps / RISE, 1.0)
        move = partial(move_slices, graph, frozen(old), new, rate, repulsion, seed + step)
        in_free_threads(move, graph.starts, THREAD_EDGES)
        old, new = new, old
    return graph.unpadded(old, coordinates.shape[1])


def _mean_move(new: Array, old: Array) -> float:
    return float(np.abs(new - old).mean())
