# shellcheck shell=bash
# Sourced by checks whose tests use internal/kubetest: puts etcd and kube-apiserver on the PATH.
if [ ! -x "$BORA_TOOLS/kubernetes/bin/kube-apiserver" ]; then
  micromamba create --quiet --yes --prefix "$BORA_TOOLS/kubernetes" --channel conda-forge kubernetes-server=1.34 etcd
fi
export PATH=$PATH:$BORA_TOOLS/kubernetes/bin
