"""evdist beside its peers, on the same data and threads: ``python -m benchmarks --help``."""
