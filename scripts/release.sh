#!/usr/bin/env bash
# Builds every file of a release, with no container engine, and publishes nothing.
#
#   release.sh build DIR
#
# VERSION is the image's tag, and what the programs report. PLATFORMS (linux/amd64 ...)
# narrows the CLI and ARCHES the image. DOWNLOAD_URL is where krew will find the archives.
set -euo pipefail
umask 022

die() {
  echo "release.sh: $*" >&2
  exit 1
}

# GoReleaser calls this for each CLI. A link needs a privilege on Windows, which gets a copy.
plugin_names() {
  mkdir -p "$2"
  if [[ $1 == *.exe ]]; then
    cp -p "$1" "$2/kubectl-podcreds.exe"
  else
    touch "$2/podcreds"
    ln -s podcreds "$2/kubectl-podcreds"
    ln -s podcreds "$2/kubectl_complete-podcreds"
  fi
}

chart() {
  helm package deploy/chart --version "$SEMVER" --app-version "$VERSION" --destination "$WORK/assets" >/dev/null
  # The chart checks its values, so the placeholders go in afterwards.
  helm template podcreds "$WORK/assets/podcreds-$SEMVER.tgz" --include-crds --namespace kube-system \
    --set clusterName=placeholder-cluster,region=placeholder-region-1,image.repository=placeholder-image |
    sed 's/placeholder-cluster/__CLUSTER_NAME__/g; s/placeholder-region-1/__REGION__/g; s/placeholder-image/__IMAGE__/g' >"$assets.yaml"
}

image() {
  local arch arches=${ARCHES:-amd64 arm64}
  for arch in ${arches//,/ }; do
    scripts/image.sh files "$arch" "$WORK/files/$arch"
    SYFT_CHECK_FOR_APP_UPDATE=false syft scan --quiet "dir:$WORK/files/$arch" --source-name podcreds --source-version "$VERSION" \
      --output "spdx-json=${assets}_image_$arch.spdx.json"
  done
  go run ./deploy/oci "$WORK/layout" "localhost/podcreds:$VERSION" "$WORK"/files/*
  tar -cf "${assets}_image.tar" -C "$WORK/layout" oci-layout index.json blobs
}

# GoReleaser takes no variable in these two settings.
cli() {
  local edits=(-e "s|^dist: .*|dist: $WORK/cli|") targets
  read -ra targets <<<"$(tr 'A-Z/,' 'a-z_ ' <<<"${PLATFORMS:-}")"
  ((${#targets[@]} == 0)) || edits+=(-e "s|targets: .*|targets: [$(printf '%s,' "${targets[@]}")]|")
  sed "${edits[@]}" .goreleaser.yaml >"$WORK/goreleaser.yaml"
  goreleaser release --snapshot --config "$WORK/goreleaser.yaml"
}

case "${1:-} $#" in
"plugin-names 3")
  plugin_names "$2" "$3"
  exit
  ;;
"build 2") ;;
*) die "usage: release.sh build DIR" ;;
esac

[[ ${VERSION:-} =~ ^[[:alnum:]][[:alnum:].-]{0,62}$ ]] || die "VERSION '${VERSION:-}' must be letters, digits, dots and dashes, such as v1.2.3"
mkdir -p "$2"
dist=$(cd "$2" && pwd)
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# Helm and krew need a semantic version, which a checkout with no tag lacks.
SEMVER=${VERSION#v}
[[ $SEMVER =~ ^[0-9]+\.[0-9]+\.[0-9]+(-.+)?$ ]] || SEMVER=$(sed -n 's/^version: //p' deploy/chart/Chart.yaml)-g${VERSION//./-}
# GoReleaser finds files only below the checkout.
mkdir -p bin
WORK=$(mktemp -d bin/release.XXXXXX)
trap 'rm -rf "$WORK"' EXIT
export VERSION SEMVER WORK DOWNLOAD_URL=${DOWNLOAD_URL:-https://example.com/podcreds/$VERSION}
export GOTOOLCHAIN=${RELEASE_GO:-$(<scripts/release-go)} PATH=$PWD/.tools/release/bin:$PATH:$PWD/.tools/kube/bin
scripts/tools.sh release
command -v helm >/dev/null || scripts/tools.sh kube

assets=$WORK/assets/podcreds_$VERSION
chart
image
cli
cp "$WORK/cli/krew/podcreds.yaml" "${assets}_krew.yaml"
find "$WORK/assets" "$WORK/cli" -maxdepth 1 -type f -name 'podcreds*' -exec cp {} "$dist" \;
ls "$dist"/podcreds[-_]*
