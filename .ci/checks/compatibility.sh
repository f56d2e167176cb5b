#!/usr/bin/env bash
# The exported Go API, the .proto files and the flags still have all that they had
# in the last release, which .ci/release names. It needs that commit in the history.
# .ci/breaks has exactly the breaks since then that are meant. CHANGELOG.md has a step for each.
set -euo pipefail

version=v0.0.0-20261211212107-2c960c75c82f
apidiff=$BORA_TOOLS/apidiff-$version/apidiff
[ -x "$apidiff" ] || GOBIN=${apidiff%/*} go install "golang.org/x/exp/cmd/apidiff@$version"

release=$(cat .ci/release)
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/release"
git archive "$release" | tar -C "$scratch/release" -x

apidiff() {
  "$apidiff" -m "$@" bora 2> >(grep -v '^Ignoring internal package' >&2)
}

list_flags() {
  printf '{"Replace": {"cmd/bora/zz_flags.go": "%s"}}' "$checkout/.ci/flags.go" >"$scratch/overlay.json"
  go run -trimpath -tags flags -overlay "$scratch/overlay.json" ./cmd/bora | sort
}

(
  cd "$scratch/release"
  list_flags >"$scratch/released-flags"
  apidiff -w "$scratch/released-api"
)
list_flags >"$scratch/flags"
grep -q '^bora serve --model ' "$scratch/released-flags"

apidiff -incompatible "$scratch/released-api" >"$scratch/breaks"
comm -23 "$scratch/released-flags" "$scratch/flags" | sed 's/^/no longer true: /' >>"$scratch/breaks"
buf breaking proto --against "$scratch/release/proto" >>"$scratch/breaks" || echo "buf breaking failed" >>"$scratch/breaks"
if ! diff .ci/breaks "$scratch/breaks" >&2; then
  echo "The lines after > break what was written against $release, and those after < no longer do." >&2
  exit 1
fi
