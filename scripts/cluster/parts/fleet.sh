#!/usr/bin/env bash
# deploy/kubernetes runs as docs/kubernetes.md says: chats keep to their caches behind the proxy, and
# rollouts lose no request. The tests are in scripts/cluster/fleet.
set -euo pipefail

proxy=$BORA_TOOLS/cluster/haproxy-3.0.tar
case $1 in
prepare)
  go build -o "$CLUSTER_FILES/bora" ./cmd/bora
  go test -c -o "$CLUSTER_FILES/fleet.test" ./scripts/cluster/fleet
  [ ! -e "$proxy" ] || exit 0
  # Debian's HAProxy stands in for the official image, under its name and with its stop signal.
  scratch=$(mktemp -d)
  source .ci/buildah.sh
  trap remove_scratch EXIT
  debian_with haproxy trixie haproxy
  container=$(buildah from --pull-never localhost/haproxy)
  buildah config --env PATH=/usr/sbin:/usr/bin --stop-signal SIGUSR1 "$container"
  buildah commit --quiet --rm "$container" "docker-archive:$scratch/proxy.tar:docker.io/library/haproxy:3.0" >/dev/null
  mkdir -p "$(dirname "$proxy")"
  mv "$scratch/proxy.tar" "$proxy.$$" && mv "$proxy.$$" "$proxy"
  ;;
run)
  ctr images import "$proxy" >/dev/null
  cd scripts/cluster/fleet
  PATH=$CLUSTER_FILES:$PATH fleet.test -test.v -test.timeout 30m
  ;;
esac
