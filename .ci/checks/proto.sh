#!/usr/bin/env bash
# The .proto files are clean, and the committed Go code is what they generate.
set -euo pipefail

buf lint proto
buf format --diff --exit-code proto

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
make --no-print-directory proto PROTO_OUT="$fresh"
(cd "$fresh" && find . -name '*.pb.go') | while read -r file; do
  diff -u "$file" "$fresh/$file" || {
    echo "$file is stale: run make proto" >&2
    exit 1
  }
done
