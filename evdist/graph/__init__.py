"""Algorithms on graphs, which know no estimator: Leiden, coarsening, and votes of neighbours."""
