#!/bin/sh
# The image's worker. Arguments go to `dask worker`.
set -eu
# The image's kernels suit the processor that built it. Another model compiles before it joins.
python -m evdist.precompile
exec dask worker --no-dashboard --dashboard-address=127.0.0.1:0 "$@"
