# shellcheck shell=bash
# Installs programs under $BORA_TOOLS. Checks run side by side, so installations take turns.

mkdir -p "$BORA_TOOLS"

# Arguments: a folder's name, and a command that fills the folder, whose path it gets first.
# The folder is made anew only if the command has changed.
install_once() {
  local folder=$BORA_TOOLS/$1
  [ "$(cat "$folder/installed-by" 2>/dev/null)" != "${*:2}" ] || return 0
  (
    flock 9
    [ "$(cat "$folder/installed-by" 2>/dev/null)" != "${*:2}" ] || exit 0
    rm -rf "$folder"
    "$2" "$folder" "${@:3}"
    echo "${*:2}" >"$folder/installed-by"
  ) 9>"$BORA_TOOLS/lock"
}

# Arguments: a folder, and packages.
from_conda() {
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# Arguments: a folder, and packages. They are only unpacked, since installing them would start services.
from_debian() {
  mkdir -p "$1/packages"
  apt-get update -qq
  env -C "$1/packages" apt-get download -qq -o APT::Sandbox::User=root "${@:2}"
  for package in "$1"/packages/*.deb; do dpkg -x "$package" "$1"; done
  rm -r "$1/packages"
}

# Arguments: packages that are named after their programs. Installs them on the machine itself.
debian_programs() {
  ! hash "$@" 2>/dev/null || return 0
  (
    flock 9
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends "$@" >/dev/null
  ) 9>"$BORA_TOOLS/lock"
}

# Prints the folder of a CUDA toolkit.
cuda_toolkit() {
  flock "$BORA_TOOLS/lock" scripts/install-cuda.sh "${CUDA_RELEASE:-13.0}"
}
