"""Separate hosts on one Linux machine, on which to try a cluster and its faults.

Nothing leads from them to the machine's own network, or beyond. `python -m deploy.testbed` runs it.
"""
