#!/usr/bin/env bash
# Every linter, and the Python type checker. .ci/run installs the programs.
set -euo pipefail

# The linter opens files by the paths that it finds in two caches, so neither may be shared with
# another checkout, which may be gone or differ. Under -trimpath, Go would share cgo's output.
GOFLAGS="${GOFLAGS:-} -trimpath=false" GOGC=300 GOLANGCI_LINT_CACHE=$PWD/build/lint-cache golangci-lint run ./...
buf lint proto
git ls-files -z '*.c' '*.h' '*.cc' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck --external-sources
ruff check .
ruff format --check .
# Each folder of scripts stands alone, and they may share file names.
git ls-files '*.py' | xargs -n 1 dirname | sort -u | while read -r folder; do
  mypy "$folder"/*.py
done
