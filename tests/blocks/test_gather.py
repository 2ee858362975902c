import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evdist.blocks import gather
from evdist.blocks.core import Blocks
from tests.helpers import chunkings


@given(chunkings(60), st.integers(1, 40), st.integers(2, 5))
def test_shuffle_delivers_rows_in_their_order_through_any_number_of_stages(
    lengths, n_targets, fan_out
):
    targets = np.random.default_rng(n_targets).integers(n_targets, size=60)
    parcels = Blocks.from_memory(np.arange(60), lengths).map(lambda rows: (targets[rows], rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gather, "FAN_OUT", fan_out)
        arrived = gather.shuffle(parcels, n_targets).gather()
    assert len(arrived) == n_targets
    for target, (rows,) in enumerate(arrived):
        np.testing.assert_array_equal(rows, np.flatnonzero(targets == target))


def test_a_shuffle_has_far_fewer_tasks_than_pairs_of_blocks():
    parcels = Blocks.from_memory(np.arange(1000), [1] * 1000).map(lambda rows: (rows, rows))
    assert len(gather.shuffle(parcels, 1000).graph) < 80_000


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
