# shellcheck shell=bash
# Puts Kubernetes' servers, kubectl, etcd and CoreDNS on the PATH.

programs=$BORA_TOOLS/cluster/kubernetes
mkdir -p "$BORA_TOOLS/cluster"
(
  flock 9
  [ -x "$programs/bin/kubectl" ] || micromamba create --quiet --yes --prefix "$programs" --override-channels \
    --channel conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd coredns
) 9>"$BORA_TOOLS/cluster/lock"
export PATH=$programs/bin:$PATH
