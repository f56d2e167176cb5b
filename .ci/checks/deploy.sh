#!/usr/bin/env bash
# The Dockerfiles are clean.
set -euo pipefail

source .ci/python.sh
"${python%/*}/hadolint" deploy/*.Dockerfile
