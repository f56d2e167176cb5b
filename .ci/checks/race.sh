#!/usr/bin/env bash
# Every test again, under the race detector.
set -euo pipefail

go test -race ./...
