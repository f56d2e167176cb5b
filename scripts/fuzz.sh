#!/usr/bin/env bash
# Runs every fuzz target for FUZZ_TIME. Arguments go to `go test`.
set -euo pipefail

git grep --only-matching '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=: read -r file declaration; do
  go test "./$(dirname "$file")" -run '^$' -fuzz "^${declaration#func }\$" -fuzztime "${FUZZ_TIME:-2m}" "$@"
done
