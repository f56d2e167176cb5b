#!/usr/bin/env bash
# Checkpoints go to and come from a real S3 server: SeaweedFS, on loopback.
set -euo pipefail

source .ci/s3.sh
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
start_s3 "$work" 127.0.0.1

BORA_TEST_S3=s3://models go test -count=1 -v -run '^TestS3' ./internal/checkpoint ./internal/model ./cmd/bora
