# shellcheck shell=bash
# Installs a real S3 server, SeaweedFS, and defines start_s3.
source .ci/tools.sh

install_once seaweedfs from_conda seaweedfs
weed=$BORA_TOOLS/seaweedfs/bin/weed

# Arguments: an empty folder, and the address to listen on. Leaves a background job that serves the
# bucket s3://models, and points the AWS variables at it.
start_s3() {
  local folder=$1 address=$2 ports
  read -r -a ports < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(8)]
print(*(s.getsockname()[1] for s in sockets))')

  unset AWS_ENDPOINT_URL_S3 AWS_SESSION_TOKEN AWS_PROFILE
  export AWS_ENDPOINT_URL=http://$address:${ports[0]} AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
  export AWS_ACCESS_KEY_ID=bora-test AWS_SECRET_ACCESS_KEY=bora-test-secret

  cat >"$folder/s3.json" <<JSON
{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
  "credentials": [{"accessKey": "$AWS_ACCESS_KEY_ID", "secretKey": "$AWS_SECRET_ACCESS_KEY"}]}]}
JSON
  "$weed" server -dir="$folder" -ip="$address" -s3 -s3.config="$folder/s3.json" -s3.port.iceberg=0 \
    -s3.port="${ports[0]}" -s3.port.grpc="${ports[1]}" -s3.localSocket="$folder/s3.sock" \
    -filer.port="${ports[2]}" -filer.port.grpc="${ports[3]}" -filer.localSocket="$folder/filer.sock" \
    -master.port="${ports[4]}" -master.port.grpc="${ports[5]}" -master.volumeSizeLimitMB=64 \
    -volume.port="${ports[6]}" -volume.port.grpc="${ports[7]}" -volume.max=32 -volume.preStopSeconds=0 \
    >"$folder/log" 2>&1 &

  # Making the bucket also shows that the server is ready.
  s3_put models --retry 90 --retry-delay 1 --retry-all-errors 2>>"$folder/log" || {
    tail -n 30 "$folder/log" >&2
    return 1
  }
}

# Arguments: a bucket or BUCKET/KEY, and more for curl.
s3_put() {
  curl --silent --show-error --fail --request PUT --aws-sigv4 "aws:amz:$AWS_REGION:s3" --header "x-amz-content-sha256: UNSIGNED-PAYLOAD" \
    --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" "$AWS_ENDPOINT_URL/$1" "${@:2}"
}
