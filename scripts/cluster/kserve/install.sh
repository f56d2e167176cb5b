#!/usr/bin/env bash
# Builds KServe into a folder, unless it is there: the controller, the objects that it needs in a
# cluster, and an image of its downloader. All come from its Go module, so no registry is needed.
# Arguments: KServe's version, and the folder.
set -euo pipefail
version=$1 folder=$2
[ ! -d "$folder" ] || exit 0

scratch=$(mktemp -d)
source .ci/buildah.sh
trap remove_scratch EXIT
partial=$folder.partial
rm -rf "$partial"
mkdir -p "$partial/crds"

# It is built in its own folder, since `go install` refuses a module that has replacements.
module=github.com/kserve/kserve@$version
go -C "$scratch" mod download "$module"
source=$(go env GOMODCACHE)/$module
# It does little work here, so it is not worth optimizing.
GOGC=400 go -C "$source" build -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o "$partial/controller" ./cmd/manager
keda=$(go -C "$source" list -m -f '{{.Dir}}' github.com/kedacore/keda/v2)
cp --no-preserve=mode "$source"/config/crd/full/{,clusterstoragecontainer/}serving.*.yaml \
  "$keda/config/crd/bases/keda.sh_scaledobjects.yaml" "$partial/crds"
cp --no-preserve=mode "$source"/config/{webhook/manifests,configmap/inferenceservice}.yaml "$partial"

# KServe's downloader, with the user and the entry point of its Dockerfile and only S3's libraries.
dockerfile=$source/python/storage-initializer.Dockerfile
mmdebstrap --quiet --variant=essential --include=python3-boto3,python3-certifi,python3-requests,python3-yaml \
  --dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' --dpkgopt='path-exclude=*/botocore/data/*/*/*' \
  --dpkgopt='path-include=*/botocore/data/s3/*' --format=tar bookworm "$scratch/root.tar"
container=$(buildah from scratch)
buildah add --quiet "$container" "$scratch/root.tar" >/dev/null
buildah copy --quiet --chmod 755 "$container" "$source/python/storage-initializer" /storage-initializer
buildah copy --quiet "$container" "$source/python/storage/kserve_storage" /usr/lib/python3/dist-packages/kserve_storage
buildah config --env PATH=/usr/bin --user "$(sed -n 's/^USER //p' "$dockerfile")" \
  --entrypoint "$(sed -n 's/^ENTRYPOINT //p' "$dockerfile")" "$container"
buildah commit --quiet --rm "$container" "docker-archive:$partial/downloader.tar:localhost/storage-initializer:$version" >/dev/null
mv "$partial" "$folder"
