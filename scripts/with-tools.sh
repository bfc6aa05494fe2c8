#!/usr/bin/env bash
# Usage: with-tools.sh [--need PROGRAM]... COMMAND...
# Runs COMMAND with the npm packages and the named programs, installing what is missing.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
tools="$root/.tools"

conda_package() {
  case "$1" in
    kube-apiserver) echo kubernetes-server ;;
    kubectl) echo kubernetes-client ;;
    helm) echo kubernetes-helm ;;
    lua) echo lua=5.1 ;; # The language version that Argo CD implements.
    *) echo "$1" ;;
  esac
}

# conda-forge's prometheus package has no promtool. Debian's is only unpacked, with apt state
# of its own, so this needs no root and starts no service.
unpack_promtool() (
  command -v apt-get >/dev/null && work=$(mktemp -d) || exit 1
  trap 'rm -rf "$work"' EXIT
  cd "$work" && mkdir -p lists/partial cache "$tools/bin" || exit 1
  echo 'Unpacking promtool from its apt package into .tools/ (once)' >&2
  apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
  # One unreachable source fails the update, though the others may have the package.
  "${apt[@]}" update >&2 || true
  # Newer releases have split it out of the prometheus package.
  for package in promtool prometheus; do
    "${apt[@]}" download "$package" >/dev/null 2>&1 && dpkg-deb -x "$package"_*.deb . && mv -f usr/bin/promtool "$tools/bin/promtool" && exit 0
  done
  exit 1
)

if [ "$(node -p 'parseInt(process.versions.node)')" -lt 26 ]; then
  echo "This project needs Node.js 26 or later, and this is $(node --version)." >&2
  exit 1
fi

programs=()
while [ "${1:-}" = --need ]; do
  programs+=("$2")
  shift 2
done

# Only links go on PATH, so an environment's other programs do not shadow the machine's.
export PATH="$root/node_modules/.bin:$tools/bin:$PATH"
missing=()
packages=()
for program in "${programs[@]}"; do
  if command -v "$program" >/dev/null; then
    continue
  elif [ "$program" != promtool ]; then
    missing+=("$program")
    packages+=("$(conda_package "$program")")
  elif ! unpack_promtool; then
    echo 'Missing: promtool, and apt could not fetch it. Put it on PATH: it comes with Prometheus (https://prometheus.io/download/).' >&2
    exit 1
  fi
done

if [ ${#missing[@]} -gt 0 ]; then
  installer=$(command -v micromamba || command -v mamba || command -v conda || true)
  if [ -z "$installer" ]; then
    echo "Missing: ${missing[*]}. Put them on PATH, or install micromamba (https://mamba.readthedocs.io) and run this again to have them fetched into .tools/." >&2
    exit 1
  fi
  echo "Installing ${packages[*]} from conda-forge into .tools/ (once)" >&2
  prefix="$tools/$(IFS=_; echo "${missing[*]}")"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2
  mkdir -p "$tools/bin"
  for program in "${missing[@]}"; do ln -sf "$prefix/bin/$program" "$tools/bin/$program"; done
  hash -r
fi

if [ ! -f "$root/node_modules/.package-lock.json" ] || [ "$root/package-lock.json" -nt "$root/node_modules/.package-lock.json" ]; then
  (cd "$root" && npm ci --ignore-scripts --no-audit --no-fund >&2)
fi
exec "$@"
