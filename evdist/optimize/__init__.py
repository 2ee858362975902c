"""Solvers that several methods use."""
