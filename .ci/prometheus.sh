# shellcheck shell=bash
# Puts prometheus and promtool on the PATH.
source .ci/tools.sh

install_once prometheus from_debian prometheus
export PATH=$BORA_TOOLS/prometheus/usr/bin:$PATH
