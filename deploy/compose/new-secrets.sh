#!/bin/sh
# Writes random secrets to .env beside this script. It never replaces a file that is there.
set -euC
umask 077
for name in CALIBWATCH_READ_TOKEN CALIBWATCH_INGEST_TOKEN CALIBWATCH_ADMIN_TOKEN REDIS_PASSWORD GRAFANA_PASSWORD; do
    echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
done > "$(dirname "$0")/.env"
