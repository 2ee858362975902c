#!/bin/sh
# The image's worker. Arguments go to `dask worker`.
set -eu
exec dask worker --no-dashboard --dashboard-address=127.0.0.1:0 "$@"
