"""``python -m evdist`` is the ``evdist`` command."""

import sys

from evdist.cli import main

if __name__ == "__main__":
    sys.exit(main())
