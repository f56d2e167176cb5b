#!/usr/bin/env bash
# Outside the checkout, a clone's `make install` and its `make dist` tarball both name their commit
# and serve a request. The install is the CPU Dockerfile's own command, as no engine is needed for it.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "file://$PWD" "$scratch/clone"
commit=$(git -C "$scratch/clone" rev-parse --short=12 HEAD)

(
  cd "$scratch/clone"
  DESTDIR="$scratch/image" sh -c "$(sed -n 's/^RUN \(make .*\)/\1/p' deploy/cpu.Dockerfile)"
  make dist
  tar -C "$scratch" -xzf dist/bora-*.tar.gz
)
rm -rf "$scratch/clone"

for binary in "$scratch"/image/opt/bora/bin/bora "$scratch"/bora-*/bin/bora; do
  "$binary" --version | grep "$commit"
  BORA_BINARY=$binary go test -count=1 -run BinaryServes ./deploy
done
