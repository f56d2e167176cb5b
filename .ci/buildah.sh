# shellcheck shell=bash
# Sourced by what builds our images, with an empty folder in $scratch. Gives buildah a store there, which
# also holds the bases localhost/debian, localhost/compilers and localhost/go. They are made from
# Debian's packages, so no registry is needed. It needs root.
: "${scratch:?}"
source .ci/tools.sh

debian_programs buildah mmdebstrap

# crun refuses a host whose cgroups are in hybrid mode, and a chroot needs none.
export BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$scratch/storage.conf

# Arguments: the folder that images go to, and optionally one that more are read from.
use_store() {
  printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n[storage.options]\nadditionalimagestores = [%s]\n' \
    "$1" "$scratch/run" "${2:+\"$2\"}" >"$CONTAINERS_STORAGE_CONF"
}

# Arguments: a name, a release of Debian, and the packages beyond apt's own. Makes localhost/NAME.
debian_with() {
  local container
  mmdebstrap --quiet --variant=apt --include="$3" --format=tar "$2" "$scratch/root.tar"
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$scratch/root.tar" >/dev/null
  buildah commit --quiet --rm "$container" "localhost/$1" >/dev/null
  rm "$scratch/root.tar"
}

bases=$BORA_TOOLS/images/$(go env GOVERSION)
mkdir -p "$bases"
(
  flock 9
  [ ! -e "$bases/done" ] || exit 0
  use_store "$bases/store"
  debian_with debian bookworm passwd
  debian_with compilers bookworm ca-certificates,g++,git,make
  container=$(buildah from --pull-never localhost/compilers)
  buildah copy --quiet "$container" "$(go env GOROOT)" /usr/local/go
  buildah config --env PATH=/usr/local/go/bin:/usr/local/bin:/usr/sbin:/usr/bin "$container"
  buildah commit --quiet --rm "$container" localhost/go >/dev/null
  touch "$bases/done"
) 9>"$bases/lock"
use_store "$scratch/store" "$bases/store"

# Arguments: cpu or cuda, and more for buildah. Builds localhost/bora:NAME from the last commit, with
# this machine's modules and what it has compiled already. They are mounted where Go looks for them
# inside the build's container, which runs as root.
build_image() {
  [ -d "$scratch/context" ] || git clone --quiet --depth 1 "file://$PWD" "$scratch/context"
  go mod download
  buildah build --pull-never --build-arg GO_IMAGE=localhost/go --build-arg RUNTIME_IMAGE=localhost/debian \
    --volume "$(go env GOMODCACHE):/root/go/pkg/mod:ro" --volume "$(go env GOCACHE):/root/.cache/go-build" \
    --file "$scratch/context/deploy/$1.Dockerfile" --tag "localhost/bora:$1" "${@:2}" "$scratch/context"
}

remove_scratch() {
  buildah rm --all >/dev/null
  rm -rf "$scratch"
}
