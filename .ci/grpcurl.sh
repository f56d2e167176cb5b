# shellcheck shell=bash
# Puts grpcurl on the PATH.
source .ci/tools.sh

install_once grpcurl from_conda grpcurl
PATH=$BORA_TOOLS/grpcurl/bin:$PATH
