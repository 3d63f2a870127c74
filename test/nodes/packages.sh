#!/usr/bin/env bash
# Installs the Debian packages that real nodes need, unless they are there.
set -euo pipefail

die() {
	echo "$*" >&2
	exit 1
}

[[ $(uname) == Linux && $(id -u) == 0 ]] || die "real kubelets need root on Linux: run make e2e as root, best in a throwaway machine"

declare -A packages=(
	[containerd]=containerd [runc]=runc [buildah]=buildah [busybox]=busybox-static
	[iptables]=iptables [ip]=iproute2 [unshare]=util-linux [/usr/lib/cni/ptp]=containernetworking-plugins
)
missing=()
for program in "${!packages[@]}"; do
	command -v "$program" >/dev/null || missing+=("${packages[$program]}")
done
# Test images hold no C library.
if ldd "$(command -v busybox)" >/dev/null 2>&1; then
	missing+=(busybox-static)
fi
((${#missing[@]} > 0)) || exit 0

command -v apt-get >/dev/null || die "install what these Debian packages hold: ${missing[*]}"
apt-get update --quiet
DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "${missing[@]}"
