# shellcheck shell=bash
# Puts prometheus and promtool on the PATH.

# Debian's package is only unpacked, since installing it would start a service.
prometheus=$BORA_TOOLS/prometheus
if [ ! -x "$prometheus/usr/bin/promtool" ]; then
  mkdir -p "$prometheus"
  apt-get update -qq || true # Without root, the lists at hand must do.
  (cd "$prometheus" && apt-get download -qq prometheus && dpkg -x prometheus_*.deb .)
fi
export PATH=$prometheus/usr/bin:$PATH
