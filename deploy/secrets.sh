#!/bin/sh
# Usage: secrets.sh FOLDER
# Make those of the compose file's secrets that the folder lacks: the certificate, and S3 keys.
set -eu
folder=${1:?Usage: secrets.sh FOLDER}
umask 077
[ -e "$folder/cluster.pem" ] || "$(dirname "$0")/certificate.sh" "$folder/cluster.pem"
[ -e "$folder/store.json" ] && exit

key=$(openssl rand -hex 10)
secret=$(openssl rand -hex 20)
cat >"$folder/aws-credentials" <<END
[default]
aws_access_key_id = $key
aws_secret_access_key = $secret
END
cat >"$folder/store.json" <<END
{"identities": [{
    "name": "evdist",
    "credentials": [{"accessKey": "$key", "secretKey": "$secret"}],
    "actions": ["Admin", "Read", "Write", "List", "Tagging"]
}]}
END
