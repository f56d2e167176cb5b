#!/usr/bin/env bash
# The alert rules fire when they should, and a real Prometheus that scrapes a real server has
# data for every rule and panel.
set -euo pipefail

source .ci/prometheus.sh
promtool check rules deploy/monitoring/alerts.yaml
promtool test rules deploy/monitoring/alerts_test.yaml
make --no-print-directory bin/bora
python3 scripts/checks/monitoring.py bin/bora deploy/monitoring \
  --model internal/testkit/testmodel/tiny-mistral --reward-model internal/testkit/testmodel/fixtures/mistral-classifier
