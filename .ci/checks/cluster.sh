#!/usr/bin/env bash
# The CPU image serves on a real Kubernetes node. Each part is a script in scripts/cluster/parts, and
# opens with what it shows. `cluster.sh PART...` runs only those.
#
# `PART.sh prepare` runs first, on this machine, to download and to build into $CLUSTER_FILES.
# `PART.sh run` then runs on the node. The parts mostly wait, so they run at once, each in a namespace of its own.
set -euo pipefail

if ! unshare --user true; then
  echo "SKIPPED: this machine refuses user namespaces, so no pod has run."
  exit
fi

parts=(scripts/cluster/parts/*.sh)
[ $# = 0 ] || mapfile -t parts < <(printf 'scripts/cluster/parts/%s.sh\n' "$@")
CLUSTER_FILES=$(mktemp -d)
export CLUSTER_FILES
trap 'rm -rf "$CLUSTER_FILES"' EXIT

for part in "${parts[@]}"; do "$part" prepare; done
# shellcheck disable=SC2016 # The node's shell expands it.
scripts/cluster/node.sh bash -o pipefail -c '
  for part; do
    ("$part" run 2>&1 | sed -u "s/^/$(basename "$part" .sh): /") &
    started+=("$!")
  done
  for id in "${started[@]}"; do wait "$id" || failed=1; done
  exit "${failed:-0}"' - "${parts[@]}"
