# shellcheck shell=bash
# Finds programs on PATH, or installs them from conda-forge under .tools/ in the checkout.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cd "$ROOT" || exit 1

say() { printf '%s\n' "$*" >&2; }
die() {
  say "error: $*"
  exit 1
}
has() { command -v "$1" >/dev/null 2>&1; }

MICROMAMBA_VERSION=2.9.0

# Puts conda-forge's build of micromamba on PATH. MICROMAMBA_URL may name a mirror of that one package.
fetch_micromamba() {
  local folder=$ROOT/.tools/micromamba platform checksum
  case $(uname -sm) in
    'Linux x86_64') platform=linux-64 checksum=8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd ;;
    'Linux aarch64') platform=linux-aarch64 checksum=e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f ;;
    *) return 1 ;;
  esac
  if [[ ! -x $folder/bin/micromamba ]]; then
    say "Fetching micromamba $MICROMAMBA_VERSION into .tools/micromamba"
    mkdir -p "$folder"
    curl --fail --silent --show-error --location --max-time 300 --output "$folder/package" \
      "${MICROMAMBA_URL:-https://micro.mamba.pm/api/micromamba/$platform/$MICROMAMBA_VERSION}" || return 1
    [[ $(sha256sum <"$folder/package") == "$checksum "* ]] || die "the micromamba that was fetched has the wrong checksum"
    tar -xjf "$folder/package" -C "$folder" bin/micromamba || die "micromamba cannot be unpacked; is bzip2 installed?"
  fi
  export PATH=$PATH:$folder/bin MAMBA_ROOT_PREFIX=$folder
}

# install_tool FOLDER PROGRAM PACKAGE: makes .tools/FOLDER/bin/PROGRAM exist. Fails without an installer.
install_tool() {
  local prefix=$ROOT/.tools/$1 installer
  [[ -x $prefix/bin/$2 ]] && return
  has micromamba || has mamba || has conda || fetch_micromamba || return 1
  for installer in micromamba mamba conda; do
    has "$installer" || continue
    say "Installing $3 in .tools/$1 with $installer"
    rm -rf "$prefix"
    "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$3" >&2 ||
      die "$installer could not install $3"
    return
  done
  return 1
}

# find_tool PROGRAM PACKAGE: puts PROGRAM on PATH. Fails if it is missing and there is no installer.
find_tool() {
  has "$1" && return
  install_tool "${2%%=*}" "$1" "$2" && export PATH=$PATH:$ROOT/.tools/${2%%=*}/bin
}

missing() {
  die "$1 is missing. Put it on PATH, or install micromamba, with which this script fetches it:
  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
}

need_tool() { find_tool "$1" "$2" || missing "$1"; }

need_rust() { has cargo || die "Rust is missing. Install it from https://rustup.rs"; }

# MONGODB_VERSION chooses a version to install, whatever is on PATH.
find_mongodb() {
  [[ -n ${MONGODB_VERSION:-} ]] || { find_tool mongod mongodb=8.0; return; }
  local folder=mongodb-${MONGODB_VERSION%.0}
  install_tool "$folder" mongod "mongodb=$MONGODB_VERSION" && export PATH=$ROOT/.tools/$folder/bin:$PATH
}

find_servers() { find_mongodb && find_tool redis-server redis-server; }

need_servers() { find_servers || missing "mongod (MongoDB 7 or later) or redis-server (Redis 6.2 or later)"; }

# need_node_modules FOLDER
need_node_modules() {
  need_tool npm nodejs
  [[ $1/node_modules -nt $1/package-lock.json ]] || npm ci --prefix "$1" --silent --no-audit --no-fund >&2
}

# build_service PROFILE: sets SERVICE to the binary, wherever Cargo's target folder is.
# SERVICE_UNDER_TEST may name a build that exists already.
build_service() {
  SERVICE=${SERVICE_UNDER_TEST:-}
  [[ -n $SERVICE ]] && return
  need_rust
  SERVICE=$(cargo build --locked --message-format json-render-diagnostics --profile "$1" |
    sed -n 's/.*"executable":"\([^"]*escrow-release\)".*/\1/p')
  [[ -x $SERVICE ]] || die "the build failed"
}
