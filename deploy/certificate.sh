#!/bin/sh
# Usage: certificate.sh FILE
# Write a new key and its certificate, good for a year, to a file that only you can read.
# Scheduler, workers and clients all hold this file, and trust only its other holders.
set -eu
file=${1:?Usage: certificate.sh FILE}
pem=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:named_curve \
    -nodes -subj /CN=evdist -days 365 -keyout -)
umask 077
set -C # never overwrite
printf '%s\n' "$pem" >"$file"
