# The first process of a node, in its own namespaces. Its working directory holds the node's files.
set -euo pipefail

hostname "$NODE"
for dir in /run /var/lib /var/log; do
	mount -t tmpfs -o mode=755 tmpfs "$dir"
done
mkdir -p /var/lib/cni/net.d
cp network.conflist /var/lib/cni

# The kubelet sets these for the whole machine unless it finds them so already.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	name=${setting%=*}
	echo "${setting#*=}" >"/run/${name//\//.}"
	mount --bind "/run/${name//\//.}" "/proc/sys/$name"
done
# It also makes a plugin directory, which would be the machine's.
mkdir /var/lib/volume-plugins
mount --make-rshared /

# These belong to the network namespace.
echo 1 >/proc/sys/net/ipv4/ip_forward
for scope in all default; do
	echo "$NO_IPV6" >"/proc/sys/net/ipv6/conf/$scope/disable_ipv6"
done

touch unshared
until ip link show eth0 >/dev/null 2>&1; do sleep 0.05; done
ip link set lo up
ip address add "$ADDRESS/24" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY"

containerd --config containerd.toml &
until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.05; done
for archive in $IMAGES; do
	ctr --namespace k8s.io images import "$archive"
done

touch prepared
until [[ -e join ]]; do sleep 0.05; done
mkfifo restart
while true; do
	"$KUBELET" --config kubelet.json --kubeconfig kubeconfig --node-ip "$ADDRESS" --node-labels "$LABELS" &
	read -r <restart
	kill $! && wait $! || true
done &
if [[ -n $KUBE_PROXY ]]; then
	# Its defaults would size the machine's connection table.
	"$KUBE_PROXY" --kubeconfig "$ADMIN_KUBECONFIG" --conntrack-max-per-core 0 --oom-score-adj 0 &
fi
wait
