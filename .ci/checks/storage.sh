#!/usr/bin/env bash
# Checkpoints go to and come from a real S3 server: SeaweedFS, on loopback.
set -euo pipefail

weed=$BORA_TOOLS/seaweedfs/bin/weed
if [ ! -x "$weed" ]; then
  micromamba create --quiet --yes --prefix "$BORA_TOOLS/seaweedfs" --channel conda-forge seaweedfs
fi

read -r -a ports < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(8)]
print(*(s.getsockname()[1] for s in sockets))')

unset AWS_ENDPOINT_URL_S3 AWS_SESSION_TOKEN AWS_PROFILE
export AWS_ENDPOINT_URL=http://127.0.0.1:${ports[0]} AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
export AWS_ACCESS_KEY_ID=bora-test AWS_SECRET_ACCESS_KEY=bora-test-secret BORA_TEST_S3=s3://models

work=$(mktemp -d)
cat >"$work/s3.json" <<JSON
{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
  "credentials": [{"accessKey": "$AWS_ACCESS_KEY_ID", "secretKey": "$AWS_SECRET_ACCESS_KEY"}]}]}
JSON
"$weed" server -dir="$work" -ip=127.0.0.1 -s3 -s3.config="$work/s3.json" -s3.port.iceberg=0 \
  -s3.port="${ports[0]}" -s3.port.grpc="${ports[1]}" -s3.localSocket="$work/s3.sock" \
  -filer.port="${ports[2]}" -filer.port.grpc="${ports[3]}" -filer.localSocket="$work/filer.sock" \
  -master.port="${ports[4]}" -master.port.grpc="${ports[5]}" -master.volumeSizeLimitMB=64 \
  -volume.port="${ports[6]}" -volume.port.grpc="${ports[7]}" -volume.max=32 -volume.preStopSeconds=0 \
  >"$work/log" 2>&1 &
server=$!
trap 'kill "$server"; wait "$server" || true; rm -rf "$work"' EXIT

# Making the bucket also shows that the server is ready.
curl --silent --show-error --fail --retry 90 --retry-delay 1 --retry-all-errors --request PUT \
  --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
  "$AWS_ENDPOINT_URL/models" 2>>"$work/log" || {
  tail -n 30 "$work/log" >&2
  exit 1
}

go test -count=1 -v -run '^TestS3' ./internal/checkpoint ./internal/model ./cmd/bora
