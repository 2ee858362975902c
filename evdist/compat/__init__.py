"""What earlier releases stored or pickled, in today's terms. No other folder knows former names.

``import evdist`` imports this, so it imports the rest only when an old object needs it.
"""

from evdist.compat import pickles  # noqa: F401 (which installs its importer)

FORMAT = 4
