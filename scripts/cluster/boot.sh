#!/usr/bin/env bash
# The first process in the namespaces that node.sh makes. It starts the cluster, and then the command.
# Arguments: a scratch folder, the folder of Debian's programs, and the command.
set -euo pipefail
[ $$ = 1 ] || { echo "$0 is only for node.sh to start" >&2 && exit 2; }
scratch=$1 debian=$2
shift 2

export NODE_ADDRESS=10.200.0.1 KUBECONFIG=/run/node/kubeconfig KUBECACHEDIR=/run/node/cache CONTAINERD_NAMESPACE=k8s.io
pods=10.244.0.0/24 services=10.96.0.0/16

# Root here is the machine's root to a file's permissions, and the kubelet likes to tune the kernel.
for path in /proc/sys/{kernel,vm,fs}; do mount --bind -o ro "$path" "$path"; done
findmnt --submounts --list --noheadings --output TARGET /sys | while read -r path; do mount -o remount,bind,ro "$path"; done
for path in /run /var/lib /var/log; do
  mkdir -p "$scratch/node$path"
  mount --bind "$scratch/node$path" "$path"
done
mount --make-rshared /
mkdir -p /run/node/cni /var/log/node

busybox=$debian/bin/busybox
$busybox hostname node
$busybox ip link set lo up
$busybox ip link add type veth
$busybox ip address add "$NODE_ADDRESS/24" dev veth0
for end in veth0 veth1; do $busybox ip link set "$end" up; done
$busybox ip route add "$services" dev veth0

export PATH=$PATH:$debian/usr/bin
declare -px PATH NODE_ADDRESS KUBECONFIG KUBECACHEDIR CONTAINERD_NAMESPACE >/run/node/environment

# Arguments: a program and its own. It runs until the node ends.
start() {
  local libraries=("$debian"/usr/lib/*-linux-gnu)
  PATH=$debian/usr/sbin:$debian/usr/bin:$PATH LD_LIBRARY_PATH=${libraries[0]} XTABLES_LIBDIR=${libraries[0]}/xtables \
    "$@" </dev/null >"/var/log/node/$1.log" 2>&1 &
}
# Arguments: a command, which is repeated until it succeeds.
await() {
  local deadline=$((SECONDS + 300))
  until "$@" >/var/log/node/await.log 2>&1; do
    if [ "$SECONDS" -gt "$deadline" ]; then
      tail -n 15 /var/log/node/*.log >&2
      echo "The node did not start: \`$*\` kept failing." >&2
      exit 1
    fi
    sleep 0.5
  done
}

cd /run/node
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.monitor.v1.cgroups"]
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
sandbox_image = "localhost/busybox:latest"
cni = {bin_dir = "$debian/usr/lib/cni", conf_dir = "/run/node/cni"}
END
cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$pods"}}]}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
volumePluginDir: /var/lib/kubelet/volume-plugins
resolvConf: ""
clusterDNS: [$NODE_ADDRESS]
clusterDomain: cluster.local
# A changed Secret reaches its pods this soon. The default is a minute.
syncFrequency: 3s
END
cat >Corefile <<END
cluster.local {
  bind $NODE_ADDRESS
  kubernetes {
    kubeconfig $KUBECONFIG node
  }
}
END
token=$(cat /proc/sys/kernel/random/uuid)
echo "$token,admin,admin,system:masters" >tokens.csv
cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: node
clusters: [{name: node, cluster: {server: "https://$NODE_ADDRESS:6443", certificate-authority: /run/node/apiserver.crt}}]
users: [{name: admin, user: {token: $token}}]
contexts: [{name: node, context: {cluster: node, user: admin}}]
END
openssl ecparam -genkey -name prime256v1 -noout -out signing.key

start containerd --config containerd.toml
start etcd --data-dir /var/lib/etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir /run/node --advertise-address "$NODE_ADDRESS" \
  --service-cluster-ip-range "$services" --token-auth-file tokens.csv --authorization-mode RBAC \
  --service-account-issuer https://kubernetes.default.svc --service-account-key-file signing.key \
  --service-account-signing-key-file signing.key --kubelet-preferred-address-types InternalIP
await ctr version
for archive in "$scratch"/images/*.tar; do ctr images import "$archive" >/dev/null; done
cd "$OLDPWD"
await kubectl get --raw /readyz

start kubelet --config /run/node/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$NODE_ADDRESS"
start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
  --service-account-private-key-file /run/node/signing.key --root-ca-file /run/node/apiserver.crt \
  --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins --horizontal-pod-autoscaler-sync-period 2s
start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
start coredns -conf /run/node/Corefile
await kubectl get node node
start kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr "$pods" --feature-gates KubeletInUserNamespace=true \
  --oom-score-adj 0 --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
await kubectl wait --for condition=Ready node/node
await kubectl get serviceaccount default
await "$busybox" nc -w 1 10.96.0.1 443 -e true

# Not exec: the first process must stay to collect the orphans.
"$@"
