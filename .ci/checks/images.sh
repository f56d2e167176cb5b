#!/usr/bin/env bash
# buildah builds the CUDA image, and its program starts. cluster.sh builds and runs the CPU image.
set -euo pipefail

scratch=$(mktemp -d)
source .ci/buildah.sh
trap remove_scratch EXIT

# The toolkit's CUTLASS headers stand in for its repository.
toolkit=$(cuda_toolkit)
git init --quiet "$scratch/cutlass"
mkdir "$scratch/cutlass/include"
cp -RL "$toolkit"/include/{cute,cutlass} "$scratch/cutlass/include"
echo "A stand-in for CUTLASS's licence." >"$scratch/cutlass/LICENSE.txt"
git -C "$scratch/cutlass" add .
git -C "$scratch/cutlass" -c user.name=check -c user.email=check@example.com commit --quiet --message headers
git -C "$scratch/cutlass" tag v4.3.5
compilers=$(buildah from --pull-never localhost/compilers)
buildah config --env "PATH=/usr/local/bin:/usr/sbin:/usr/bin:$toolkit/bin" "$compilers"
buildah commit --quiet --rm "$compilers" localhost/nvcc

# cuda.sh compiles and optimizes every architecture, so a hasty build of one is enough. This one takes CUTLASS.
# Without --layers, buildah tries to remove the base of a stage that adds nothing, and ours is read-only.
build_image cuda --layers --build-arg BUILD_IMAGE=localhost/nvcc --build-arg CUTLASS_REPOSITORY=file:///mnt/cutlass \
  --build-arg 'CMAKE_FLAGS=-DCMAKE_CUDA_ARCHITECTURES=90-virtual -DCMAKE_CUDA_FLAGS=--Ofast-compile=max' \
  --build-arg "BUILD_JOBS=${BUILD_JOBS:-$(nproc)}" \
  --volume "$toolkit:$toolkit:ro" --volume "$scratch/cutlass:/mnt/cutlass:ro" | tee "$scratch/log"
grep "wgmma product is built, with the CUTLASS in /opt/cutlass" "$scratch/log"
container=$(buildah from --pull-never localhost/bora:cuda)
entry=$(buildah inspect --format '{{index .OCIv1.Config.Entrypoint 0}}' "$container")
buildah run --cap-drop all "$container" "$entry" --version | grep "$(git rev-parse --short=12 HEAD)"
