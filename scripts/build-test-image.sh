#!/usr/bin/env bash
# Usage: build-test-image.sh WORK_DIRECTORY TAG
# Builds the Dockerfile with buildah, without network access. The base image is a local substitute, made from the
# host's node, npm and sh. The caller selects buildah's store and isolation through the environment.
set -euo pipefail
base_root=$(realpath "$1")/base
tag=$2
cd "$(dirname "$0")/.."

node_path=$(node -p process.execPath)
npm_directory=$(dirname "$(dirname "$(realpath "$(command -v npm)")")")

mkdir -p "$base_root"/{bin,etc,root,tmp,usr/bin,usr/local/bin,usr/local/lib}
chmod 1777 "$base_root/tmp"
cp "$node_path" "$base_root/usr/local/bin/node"
cp /bin/sh "$base_root/bin/"
cp /usr/bin/env "$base_root/usr/bin/"
cp -r "$npm_directory" "$base_root/usr/local/lib/npm"
ln -s ../lib/npm/bin/npm-cli.js "$base_root/usr/local/bin/npm"
ldd "$node_path" /bin/sh /usr/bin/env | grep -oP '/\S+(?= \(0x)' | sort -u | xargs cp --parents --target-directory "$base_root"
echo 'root:x:0:0::/root:/bin/sh' >"$base_root/etc/passwd"
echo 'root:x:0:' >"$base_root/etc/group"

container=$(buildah from scratch)
buildah copy --quiet "$container" "$base_root" /
# npm's cache is keyed by the registry URL.
buildah config --env PATH=/usr/local/bin:/usr/bin:/bin --env npm_config_offline=true \
  --env npm_config_cache=/npm-cache --env "npm_config_registry=$(npm config get registry)" "$container"
buildah commit --quiet --rm --disable-compression "$container" docker.io/library/node:26-alpine

buildah build --pull=never --volume "$(npm config get cache):/npm-cache" --tag "$tag" .
