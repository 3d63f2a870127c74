#!/usr/bin/env bash
# Installs pinned sets of tools into .tools/<set>/bin. A set that is already
# installed at its pinned versions costs nothing, so callers run this freely.
set -euo pipefail

kubernetes=1.34.3
kubernetes_new=1.36.3
etcd=v3.7.4
golangci_lint=2.12.2
setup_envtest=v0.25.3
awscli=2.36.47
boto3=1.43.107
helm=4.2.0
vulndb=golang.org/x/vulndb@v0.0.0-20261105234957-e22db6528018

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$root/.tools"
tools=$(cd "$root/.tools" && pwd -P)

die() {
	echo "tools.sh: $*" >&2
	exit 1
}

# pins prints what a set holds. A change of this text reinstalls the set.
pins() {
	case $1 in
	kube) echo "kubernetes-server=$kubernetes kubernetes-client=$kubernetes kubernetes-helm=$helm" ;;
	kube-new) echo "k8s.io/kubernetes@v$kubernetes_new" ;;
	etcd) echo "go.etcd.io/etcd/server/v3@$etcd" ;;
	node) echo "kubernetes-node=$kubernetes" ;;
	clients) echo "awscli=$awscli boto3=$boto3" ;;
	js) cksum <"$root/test/clients/js/package-lock.json" ;;
	old-js) cksum <"$root/test/clients/old/js/package-lock.json" ;;
	old-clients) echo "python=3.9 botocore=1.21.54 ruby=3.2" ;;
	debian-sdks) echo python3-{botocore,requests,idna,charset-normalizer,certifi} ruby-{aws-sdk-core,aws-partitions,aws-sigv4,aws-eventstream,jmespath} ;;
	lint) echo "golangci-lint=$golangci_lint" ;;
	terraform) echo "terraform=1.15.5 terraform-provider-aws=6.46.0 terraform-provider-helm=3.1.2" ;;
	vuln) echo "golang.org/x/vuln/cmd/govulncheck@v1.10.0 $vulndb" ;;
	release) echo "goreleaser=2.11.2 syft=1.44.0 crane=0.21.6" ;;
	krew) echo "sigs.k8s.io/krew/cmd/krew@v0.4.3" ;;
	prometheus) echo "Debian's prometheus" ;;
	*) die "no set is named '$1'; choose from kube kube-new etcd node clients js old-clients old-js debian-sdks lint vuln terraform prometheus release krew" ;;
	esac
}

# Packaged etcd 3.4 cannot stream lists, which client-go does in production.
# A module of its own keeps etcd's dependencies out of ours.
install_etcd() (
	mkdir -p "$1/src" && cd "$1/src"
	cat >main.go <<-'GO'
		package main

		import (
			"os"

			"go.etcd.io/etcd/server/v3/etcdmain"
		)

		func main() { etcdmain.Main(os.Args) }
	GO
	go mod init etcd
	go get "$(pins etcd)"
	CGO_ENABLED=0 go build -mod=mod -trimpath -o "$1/bin/etcd" .
)

# conda-forge has no API server this new. The Kubernetes module points its staging
# modules at directories, so each one is replaced by its published version.
install_kube-new() (
	mkdir -p "$1/src" && cd "$1/src"
	go mod init apiserver
	go mod edit -require "$(pins kube-new)"
	go mod download "$(pins kube-new)"
	for module in $(awk '$2 == "=>" && $3 ~ /staging/ {print $1}' "$(go list -m -f '{{.GoMod}}' "$(pins kube-new)")"); do
		go mod edit -replace "$module=$module@v0.${kubernetes_new#1.}"
	done
	CGO_ENABLED=0 go build -mod=mod -trimpath -o "$1/bin/" \
		-ldflags "-s -w -X k8s.io/component-base/version.gitVersion=v$kubernetes_new" k8s.io/kubernetes/cmd/kube-apiserver
)

install_krew() { GOBIN="$1/bin" go install "$(pins krew)"; }

install_js() {
	command -v npm >/dev/null || die "the JavaScript clients need Node.js 20 or later, with npm"
	mkdir -p "$1"
	cp "$root"/test/clients/"${2:-js}"/package{,-lock}.json "$1"
	npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund
}

install_old-js() { install_js "$1" old/js; }

# Debian 12 has SDKs from 2022. They run on the interpreters of old-clients.
install_debian-sdks() (
	command -v apt-get >/dev/null || die "the old Python and Ruby SDKs come from Debian 12"
	mkdir -p "$1" && cd "$1"
	read -ra packages <<<"$(pins debian-sdks)"
	apt-get download "${packages[@]}"
	for package in *.deb; do dpkg-deb --extract "$package" .; done
)

# The database's own repository is a Go module, so the check needs no other host.
install_vuln() (
	read -r checker _ <<<"$(pins vuln)"
	mkdir -p "$1" && cd "$1"
	GOBIN="$1/bin" go install "$checker"
	go mod download "$vulndb"
	cp -R --no-preserve=mode "$(go env GOMODCACHE)/$vulndb/data/osv" db
)

# conda-forge's build lacks promtool. Unpacking needs no root and starts no service.
install_prometheus() (
	command -v apt-get >/dev/null || die "put prometheus and promtool on PATH"
	mkdir -p "$1/bin" && cd "$1"
	apt-get download prometheus
	dpkg-deb --extract prometheus_*.deb deb
	ln -s ../deb/usr/bin/{promtool,prometheus} bin/
)

install_without_micromamba() {
	case $1 in
	kube)
		local assets
		assets=$(go run "sigs.k8s.io/controller-runtime/tools/setup-envtest@$setup_envtest" \
			use "${kubernetes%.*}.x" --bin-dir "$2/envtest" -p path)
		mkdir -p "$2/bin"
		ln -s "$assets/kube-apiserver" "$assets/kubectl" "$2/bin"
		GOBIN="$2/bin" go install "helm.sh/helm/v4/cmd/helm@v$helm"
		;;
	lint) GOBIN="$2/bin" go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_lint" ;;
	*) die "the set '$1' ($(pins "$1")) comes from conda-forge: put micromamba on PATH and run this again" ;;
	esac
}

install() (
	dir=$tools/$1
	wanted=$(pins "$1")
	# Test packages run side by side, and each may ask for the same set.
	exec 9>"$tools/$1.lock"
	flock 9
	[[ -f $dir/.pins && $(<"$dir/.pins") == "$wanted" ]] && exit 0

	echo "tools.sh: installing $1" >&2
	rm -rf "$dir"
	if declare -F "install_$1" >/dev/null; then
		"install_$1" "$dir"
	elif command -v micromamba >/dev/null; then
		read -ra packages <<<"$wanted"
		micromamba create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "${packages[@]}"
	else
		install_without_micromamba "$1" "$dir"
	fi >&2
	echo "$wanted" >"$dir/.pins"
)

(($# > 0)) || die "usage: scripts/tools.sh SET..."
for set in "$@"; do
	install "$set"
done
