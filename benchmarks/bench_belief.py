"""What is done with masses, beside the cost of computing them."""

import dask.array as da
import numpy as np

from benchmarks.bench_cmeans import blobs
from benchmarks.harness import compare, race
from evdist import ECM
from evdist.metrics import credal_rand_index


def bench_results() -> None:
    """Lazy results for 10^7 × 16 objects and 10 clusters. Each time includes making the masses."""
    small = blobs(10**6)
    X = da.from_array(np.tile(small, (10, 1)), (125_000, 16), name=False)
    first, second = (ECM(10, random_state=s).fit(small[:50_000]).predict_mass(X) for s in (0, 1))
    loss = np.random.default_rng(0).random((10, 10))

    def drain(result: da.Array) -> None:
        """Compute every block, and keep none."""
        result.map_blocks(lambda block: block[:0].copy(), meta=result._meta).compute()

    masses, other, frame, decision, costed, rand = race(
        lambda: drain(first.mass),
        lambda: drain(second.mass),
        lambda: first.to_frame().map_partitions(len).compute(),
        lambda: drain(first.decide(reject=0.3)),
        lambda: drain(first.decide(loss, rule="hurwicz", reject=0.3)),
        lambda: credal_rand_index(first, second),
        rounds=2,
    )
    peer = f"the {len(first.focal_sets)} masses"
    compare("to_frame()", frame, peer, masses, 3)
    compare("a decision under the 0-1 loss", decision, peer, masses, 3)
    compare("a decision under a loss matrix", costed, peer, masses, 3)
    compare("the credal Rand index", rand, "the masses of both", masses + other, 3)
    compare("the credal Rand index", rand, "the masses of one", masses)
