# shellcheck shell=bash
# Puts grpcurl on the PATH.

grpcurl=$BORA_TOOLS/grpcurl
if [ ! -x "$grpcurl/bin/grpcurl" ]; then
  micromamba create --quiet --yes --prefix "$grpcurl" --channel conda-forge grpcurl
fi
PATH=$grpcurl/bin:$PATH
