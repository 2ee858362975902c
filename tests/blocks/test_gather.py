import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evdist.blocks import gather
from evdist.blocks.core import Blocks
from tests.helpers import chunkings


@given(chunkings(60), st.integers(1, 40))
def test_shuffle_delivers_rows_in_their_order(lengths, n_targets):
    targets = np.random.default_rng(n_targets).integers(n_targets, size=60)
    parcels = Blocks.from_memory(np.arange(60), lengths).map(lambda rows: (targets[rows], rows))
    arrived = gather.shuffle(parcels, n_targets).gather()
    assert len(arrived) == n_targets
    for target, (rows,) in enumerate(arrived):
        np.testing.assert_array_equal(rows, np.flatnonzero(targets == target))
        assert rows.dtype == targets.dtype


@pytest.mark.parametrize(("n_askers", "n_holders"), [(800, 800), (800, 1), (800, 8), (1, 800)])
def test_tasks_and_their_dependencies_are_linear_in_the_blocks(n_askers, n_holders):
    askers, holders = (Blocks.from_memory(np.arange(n), [1] * n) for n in (n_askers, n_holders))
    shuffled = gather.shuffle(askers, n_holders).graph
    assert len(shuffled) <= n_askers + 2 * n_holders
    for graph in (shuffled, gather.exchange(askers, holders, tuple).graph):
        size = sum(1 + len(task.dependencies) for task in graph.values())
        assert size < 50 * (n_askers + n_holders)


@given(chunkings(50), chunkings(30), st.sampled_from([0, 2**24]), st.booleans())
def test_gathered_rows_are_those_of_numpy(source_lengths, lengths, shared_values, keep):
    generator = np.random.default_rng(0)
    source, positions = generator.normal(size=(50, 2)), generator.integers(50, size=(30, 3))
    blocks = Blocks.from_memory(source, source_lengths), Blocks.from_memory(positions, lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gather, "SHARED_VALUES", shared_values)
        tables, places = gather.gather_rows(*blocks, keep=keep)
    found = places.map(lambda places, table: table[places], tables).compute()
    np.testing.assert_array_equal(found, source[positions])
