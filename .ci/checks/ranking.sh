#!/usr/bin/env bash
# Two classifiers that transformers trains, served as a blend with a floor, give the winners that
# transformers' own scores would, and no vetoed text leaves by any route.
set -euo pipefail
source .ci/python.sh
source .ci/grpcurl.sh

make --no-print-directory bin/bora
"$python" scripts/checks/ranking.py bin/bora internal/testkit/testmodel
