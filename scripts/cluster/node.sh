#!/usr/bin/env bash
# Runs a command beside a real one-node Kubernetes cluster, and exits with the command's status.
#
#   scripts/cluster/node.sh COMMAND [ARGUMENT...]
#
# The node has user, mount, network, PID, UTS and IPC namespaces of its own, so several can run at once,
# and all of it ends with the command. It needs root. Where user namespaces are refused, the status is 77.
#
# The command runs in the repository's root, and has:
#   - kubectl and ctr, with KUBECONFIG set. `ctr images import FILE` adds an image.
#   - localhost/bora:cpu, which deploy/cpu.Dockerfile builds from the last commit.
#   - localhost/busybox, with `busybox` on its PATH. It sleeps by default.
#   - NODE_ADDRESS, at which pods and the API server reach the command. It reaches pods' and Services'
#     addresses directly. Only pods use the cluster's DNS.
#   - The machine's files, except for /run, /var/lib and /var/log. The node's programs log to /var/log/node.
#     A hostPath volume under /var/lib goes away with the node.
#   - No other network, so download and build first.
# Pods' CPU and memory limits are not enforced.
#
# To look around, run `node.sh bash`. From another terminal, with the id of any process on the node:
#   nsenter --all --target ID --wdns="$PWD" bash --rcfile /run/node/environment
set -euo pipefail
cd "$(dirname "$0")/../.."
[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT...]" >&2 && exit 2; }
export BORA_TOOLS=${BORA_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/bora-tools}

if ! unshare --user true; then
  echo "$0: this machine refuses user namespaces" >&2
  exit 77
fi

scratch=$(mktemp -d)
source .ci/buildah.sh
trap '[ -z "${node:-}" ] || kill -KILL "$node"; wait; remove_scratch' EXIT

install_once kubernetes from_conda kubernetes-server=1.34 kubernetes-client=1.34 etcd coredns
export PATH=$BORA_TOOLS/kubernetes/bin:$PATH
install_once node from_debian containerd runc libseccomp2 containernetworking-plugins busybox-static \
  iptables libxtables12 libnftnl11 libmnl0 libnetfilter-conntrack3 libnfnetlink0
debian=$BORA_TOOLS/node
for name in {ip,ip6}tables{,-save,-restore}; do
  [ -e "$debian/usr/sbin/$name" ] || ln -s xtables-nft-multi "$debian/usr/sbin/$name"
done

mkdir "$scratch/images"
build_image cpu >"$scratch/build.log" 2>&1 || { cat "$scratch/build.log" >&2 && exit 1; }
buildah push --quiet localhost/bora:cpu "docker-archive:$scratch/images/bora.tar:localhost/bora:cpu"
container=$(buildah from scratch)
buildah copy --quiet "$container" "$debian/bin/busybox" /bin/busybox
buildah config --user 65534 --env PATH=/bin --cmd 'busybox sleep inf' "$container"
buildah commit --quiet --rm "$container" "docker-archive:$scratch/images/busybox.tar:localhost/busybox:latest" >/dev/null

# Pods need many user ids, which only a process outside can map. The namespace's first process waits for
# that. Its next program then has root's capabilities there, and dies if this script does.
unshare --user bash -c 'until grep -q . /proc/self/gid_map; do sleep 0.05; done; exec "$@"' - \
  setpriv --pdeathsig KILL unshare --mount --net --pid --uts --ipc --mount-proc --kill-child \
  scripts/cluster/boot.sh "$scratch" "$debian" "$@" <&0 &
node=$!
while [ "/proc/$node/ns/user" -ef /proc/self/ns/user ]; do sleep 0.05; done
for map in uid_map gid_map; do echo '0 0 65536' >"/proc/$node/$map"; done
status=0
wait "$node" || status=$?
node=
exit "$status"
