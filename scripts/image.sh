#!/usr/bin/env bash
# Builds the image that holds the agent and the webhook.
#
#   image.sh build IMAGE        for this machine's architecture, into the builder's store
#   image.sh push IMAGE         for every architecture in ARCHES, into IMAGE's registry
#   image.sh archive IMAGE TAR  for this machine's architecture, into a file that nodes can import
#   image.sh files ARCH DIR     only the image's contents
#
# VERSION is the tag, and what the programs report. BUILDER is docker or buildah;
# the default is docker if its engine answers.
set -euo pipefail
umask 022

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
version=${VERSION:-dev}
# The standard library ships too, so every image gets the Go that `make vuln` checks.
export GOTOOLCHAIN=${RELEASE_GO:-$(<"$root/scripts/release-go")}

die() {
  echo "image.sh: $*" >&2
  exit 1
}

files() {
  local arch=$1 dir=$2
  mkdir -p "$dir/etc/ssl/certs"
  go -C "$root" run ./deploy/roots >"$dir/etc/ssl/certs/ca-certificates.crt"
  CGO_ENABLED=0 GOOS=linux GOARCH=$arch go -C "$root" build -trimpath \
    -ldflags "-s -w -X podcreds.io/podcreds/internal/version.Version=$version" \
    -o "$dir/" ./cmd/podcreds-agent ./cmd/podcreds-webhook
}

builder() {
  if [[ -n ${BUILDER:-} ]]; then
    [[ $BUILDER == docker || $BUILDER == buildah ]] || die "BUILDER is '$BUILDER': want docker or buildah"
    echo "$BUILDER"
  elif docker info >/dev/null 2>&1; then
    echo docker
  elif command -v buildah >/dev/null; then
    echo buildah
  else
    die "no Docker engine answers and buildah is not installed: start the one or install the other"
  fi
}

with_docker() {
  case $action in
  build) docker buildx build --load --tag "$image" "${build[@]}" ;;
  push) docker buildx build --push --tag "$image" "${build[@]}" ;;
  archive) docker buildx build --output "type=docker,dest=$archive" --tag "$image" "${build[@]}" ;;
  esac
}

with_buildah() {
  local buildah=(buildah) verify=true
  # Only `build` leaves anything behind.
  [[ $action == build ]] || buildah+=(--root "$work/store" --runroot "$work/run" --storage-driver vfs)
  build=(--quiet --pull-never --isolation chroot "${build[@]}")
  # Like Docker, expect no TLS of a registry on loopback.
  [[ $image =~ ^(localhost|127\.0\.0\.1):[0-9]+/ ]] && verify=false
  case $action in
  build) "${buildah[@]}" build --tag "$image" "${build[@]}" ;;
  push)
    "${buildah[@]}" build --manifest "$image" "${build[@]}"
    "${buildah[@]}" manifest push --quiet --all --tls-verify="$verify" "$image" "docker://$image"
    ;;
  archive)
    "${buildah[@]}" build --tag "$image" "${build[@]}"
    rm -f "$archive"
    "${buildah[@]}" push --quiet "$image" "docker-archive:$archive:$image"
    ;;
  esac
}

action=${1:-}
case "$action $#" in
"files 3")
  mkdir -p "$3"
  files "$2" "$(cd "$3" && pwd)"
  exit
  ;;
"build 2" | "archive 3") arches=$(go env GOHOSTARCH) ;;
"push 2") arches=${ARCHES:-amd64 arm64} ;;
*) die "usage: image.sh build IMAGE | push IMAGE | archive IMAGE TAR | files ARCH DIR" ;;
esac

[[ $version =~ ^[[:alnum:]_][[:alnum:]_.-]{0,127}$ ]] || die "VERSION '$version' cannot be an image tag"
[[ -n $2 && ${2##*/} != *[:@]* ]] || die "IMAGE '$2' must be a repository with no tag: VERSION is the tag"
[[ $action != push || $2 != localhost/* ]] || die "name your registry: make push IMAGE=<registry>/podcreds"
image=$2:$version
archive=${3:-}
tool=$(builder)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
platforms=
for arch in ${arches//,/ }; do
  files "$arch" "$work/context/$arch"
  platforms+=${platforms:+,}linux/$arch
done
build=(--file "$root/Dockerfile" --platform "$platforms" --build-arg FILES=prebuilt --build-arg "VERSION=$version" "$work/context")
"with_$tool"
echo "$image ($platforms)"
