"""The report: one HTML file with a map of the clusters, their names and their examples."""

from evdist.reporting.driver import Report, report

__all__ = ["Report", "report"]
