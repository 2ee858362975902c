"""The formulas of docs/sizing.md for a fit's tasks, and for the bytes between its workers."""

import math
from typing import NamedTuple

import numpy as np

# What Dask and pickle add to a small result.
ENVELOPE = 300


class Sizes(NamedTuple):
    """The page's symbols. With ``shrink``, all of evdist's own blocks are that much smaller."""

    n: int
    m: int
    w: int
    d: int = 8
    c: int = 6
    k: int = 15
    T: int = 0
    G: int = 0
    p: int = 0
    r: int = 0
    v: float = 0.0
    R: int = 0
    shrink: int = 1

    @property
    def q(self):
        return 1 - 1 / self.w

    @property
    def B(self):
        return math.ceil(self.n / self.m)

    @property
    def S(self):
        return math.ceil(self.n * self.shrink / min(2**17, 2**24 // self.d))

    @property
    def L(self):
        return math.ceil(self.n * self.shrink / min(2**17, 2**20 // self.k))


def cost(tasks, n_bytes):
    return np.array([tasks, n_bytes], float)


def passes(s, count, sums):
    """Each chunk's sums go up a tree of 16 branches."""
    return count * s.B * cost(16 / 15, s.q * (sums + ENVELOPE))


def sample(s, rows, width, itemsize=4):
    """The parts of a large one go straight to the client."""
    joined = rows * width * s.shrink <= 2**24
    return passes(s, 1, 0) + cost(0, joined * s.q * min(rows, s.n) * (width * itemsize + 16))


def cmeans(s):
    return sample(s, 50_000, s.d) + passes(s, s.T + 1, 8 * s.c * (s.d + 1))


def mixture(s):
    sums = 8 * s.c * (s.d**2 + s.d + 1)
    return sample(s, 20_000, s.d) + passes(s, s.T, sums) + passes(s, s.T, s.r * sums)


def enn(s):
    return sample(s, 2**17, 1, 12) + passes(s, 4, 0) + passes(s, s.T + 1, 8 * s.p * (s.d + s.c + 2))


def pool(s):
    return cost(s.B, 0)


def pairs(s):
    f = s.c + 2
    sweep = cost(3 * s.B, 4 * s.n * f * (s.w + s.q))
    return (s.T + 2) * sweep + cost(6 * s.B, (12 * s.q + 8) * s.k * s.n)


def density(s):
    """Each chunk's sums are three layers of the grid, and every worker reads the density."""
    grids = passes(s, 1, 24 * s.G) + cost(2 * s.B, 12 * s.G * (s.w - 1))
    return sample(s, 2**17, s.d) + passes(s, 1, 0) + grids


def fine_grid(s):
    bands, chunks = math.ceil(s.G / 2**23), s.G / 2**20
    tasks = s.B * (4 + bands) + (6 + s.n / 2**18) * chunks
    rows = cost(tasks, s.q * (8 * s.d + 28 + 16 * bands) * s.n)
    return sample(s, 2**17, s.d) + rows + cost(0, 12 * s.G * (s.w - 1))


def graph(s):
    """What is kept travels twice: to its block, and to the second copy."""
    point, lists = 4 * s.d + 8, 12 * s.k
    cells = cost(2 * s.B + 4 * s.S, (1 + s.q) * point * s.n)
    search = cost((4 + s.R) * s.S, s.q * s.v * (point + lists) * s.n)
    return cells + search + cost(2 * s.L, (1 + s.q) * lists * s.n)


def prepared(s):
    """The search for repeated rows, the graph, and its lists cut for the passes."""
    return cost(s.B + 4 * s.S + 2 * s.L, (25 * s.q + 12 * s.k) * s.n) + graph(s)


def lookup(s, value):
    """Every object reads a value of this many bytes from each neighbour, and keeps a new one."""
    return cost(7 * s.L, (s.q * s.k * (4 + value) + value) * s.n)


def undirected_lookups(s, count, value):
    """The same on the undirected graph, which has half as many blocks."""
    return count * cost(3 * s.L, s.q * s.k * (4 + value) * s.n)


def coarsening(s):
    """Ten lookups and an aggregation on the whole graph, and 1.5 times that on coarser ones."""
    level = undirected_lookups(s, 10, 6) + cost(s.L, 12 * s.q * s.k * s.n)
    return cost(3 * s.L, (12 * s.q + 10) * s.k * s.n) + 2.5 * level


def eknn(s):
    return prepared(s) + lookup(s, 16) + cost(6 * s.B + (s.T + 3) * s.L, 24 * s.k * s.n)


def eknnclus(s):
    return prepared(s) + (s.T + 5) * lookup(s, 8)


def communities(s):
    """Refinement takes three lookups a round, and a round for each doubling of its founders."""
    rounds = math.log2(s.n * s.shrink / 2**13)
    improving = undirected_lookups(s, 3 * rounds + 10, 5)
    return prepared(s) + coarsening(s) + improving + 2 * lookup(s, 8)


def spreading(s):
    return prepared(s) + coarsening(s) + undirected_lookups(s, 6, 8 * min(s.c, 7))
