"""Saving blocks whose ends are not those of the store's chunks."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import evdist
from evdist import FCM
from evdist.blocks import core

LENGTHS = {
    "multiples": (24, 24, 5),
    "small": (3,) * 9,
    "prime": (23, 23, 23),
    "ragged": (0, 25, 1, 2, 0, 12, 10, 3, 31, 0),
    "one": (35,),
}


@pytest.fixture(autouse=True)
def chunks_of_ten(monkeypatch):
    monkeypatch.setattr(core, "BLOCK_ROWS", 10)


def fitted(n_rows, n_columns):
    X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    X[:, 0] += 9 * (np.arange(n_rows) % 3)
    return X, FCM(3, beta=2, init=X[:3]).fit(X)


@pytest.mark.parametrize("n_columns", [1, 4], ids=["objects travel", "masses travel"])
@pytest.mark.parametrize("name", LENGTHS)
def test_every_row_keeps_its_masses_and_index(name, n_columns, tmp_path):
    X, model = fitted(sum(LENGTHS[name]), n_columns)
    frame, edges = pd.DataFrame(X, 7 * np.arange(len(X))), np.cumsum([0, *LENGTHS[name]])
    lazy = dd.from_map(lambda a, b: frame.iloc[a:b], edges[:-1], edges[1:], meta=frame)
    evdist.save(model.predict_mass(lazy), tmp_path)
    loaded = evdist.load(tmp_path).compute()
    assert_allclose(loaded.mass, model.partition_.mass, rtol=0, atol=1e-14)
    assert_array_equal(loaded.to_frame().index, frame.index)


@pytest.mark.parametrize(("name", "chunk"), [("multiples", 8), ("small", 9), ("ragged", 10)])
def test_chunks_end_with_even_blocks_and_each_block_is_read_once(name, chunk, tmp_path):
    (X, model), reads = fitted(sum(LENGTHS[name]), 1), []

    def read(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(X, (LENGTHS[name], 1)).map_blocks(read, meta=X[:0])
    evdist.save(model.predict_mass(lazy), tmp_path)
    assert sum(reads) == len(X)
    assert evdist.load(tmp_path).mass.chunksize[0] == chunk


def test_no_rows(tmp_path):
    X, model = fitted(9, 1)
    evdist.save(model.predict_mass(pd.DataFrame(X, list("abcdefghi")))[:0], tmp_path)
    assert evdist.load(tmp_path).to_frame().shape[0] == 0
