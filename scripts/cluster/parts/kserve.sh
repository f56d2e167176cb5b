#!/usr/bin/env bash
# KServe's own controller and downloader run deploy/kserve in Standard mode, with models from a real S3
# server, and `bora submit` deploys through them. The files in scripts/cluster/kserve say what each shows.
set -euo pipefail

version=v0.20.0
kserve=$BORA_TOOLS/cluster/kserve-$version
work=$CLUSTER_FILES/kserve
source .ci/s3.sh
source .ci/prometheus.sh

if [ "$1" = prepare ]; then
  scripts/cluster/kserve/install.sh "$version" "$kserve"
  go build -o "$work/bora" ./cmd/bora
  exit
fi

# The cluster's DNS lets `bora submit` reach a service by its name. Only this part is to use it.
if [ "$1" = run ]; then exec unshare --mount "$0" run-apart; fi
echo "nameserver $NODE_ADDRESS" >"$work/resolv.conf"
# The file may be a link into the machine's /run, which the node lacks.
[ -e /etc/resolv.conf ] || install -D /dev/null "$(readlink -m /etc/resolv.conf)"
mount --bind "$work/resolv.conf" /etc/resolv.conf
export no_proxy='*' NO_PROXY='*'
trap 'jobs -pr | xargs -r kill -KILL; wait 2>/dev/null' EXIT

install_controller() {
  local certificates=$work/k8s-webhook-server/serving-certs
  mkdir -p "$certificates"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc -subj /CN=kserve \
    -addext subjectAltName=IP:127.0.0.1 -keyout "$certificates/tls.key" -out "$certificates/tls.crt" 2>/dev/null
  kubectl create namespace kserve
  sed -e 's/"Serverless"/"Standard"/' -e "s|kserve/storage-initializer:latest|localhost/storage-initializer:$version|" \
    "$kserve/inferenceservice.yaml" | kubectl create --namespace kserve --filename -
  # The controller runs beside the API server, and not behind a Service.
  # shellcheck disable=SC2016 # These are kustomize's variables.
  sed -e '/\$(webhookServiceName)\|\$(kserveNamespace)/d' -e "s|  service:|  caBundle: $(base64 -w 0 "$certificates/tls.crt")|" \
    -e 's|  path: |url: https://127.0.0.1:9443|' "$kserve/manifests.yaml" | kubectl create --filename -
  kubectl create --validate=false --filename "$kserve/crds"
  # `kubectl wait` fails on a definition that has no conditions yet.
  for _ in {1..300}; do
    kubectl wait --for condition=Established --filename "$kserve/crds" 2>/dev/null && return
    sleep 1
  done
  echo "KServe's definitions were never established." >&2 && return 1
}

install_controller >/dev/null &
controller_objects=$!
ctr images import "$kserve/downloader.tar" >/dev/null &
image=$!
mkdir "$work/s3"
start_s3 "$work/s3" "$NODE_ADDRESS"
wait "$controller_objects"
TMPDIR=$work "$kserve/controller" --metrics-addr 0 --health-probe-addr 127.0.0.1:9440 >/var/log/node/kserve.log 2>&1 &

models=internal/testkit/testmodel
for file in "$models"/{tiny-mistral,fixtures/mistral-classifier}/*; do
  s3_put "models/${file#"$models"/}" --upload-file "$file"
done
s3_put models/tiny-mistral/consolidated.safetensors --upload-file "$models/tiny-mistral/model.safetensors"
wait "$image"
curl --silent --fail --retry 300 --retry-delay 1 --retry-all-errors --output /dev/null http://127.0.0.1:9440/readyz ||
  { tail /var/log/node/kserve.log >&2 && exit 1; }
echo "KServe $version is ready after $SECONDS s"

PATH=$work:$PATH XDG_DATA_HOME=$work/data XDG_CACHE_HOME=$work/cache python3 -B -u scripts/cluster/kserve/check.py "$work"
