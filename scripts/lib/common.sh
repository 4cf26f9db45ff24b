# What the build scripts share: messages, the cache, and Debian packages. Source it from bash.
# shellcheck shell=bash disable=SC2034  # the scripts use these variables

set -euo pipefail
shopt -s inherit_errexit

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
cache=$(realpath -m "${CLOCHE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cloche}")
# Debian keeps mke2fs and its kin off an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

# The architecture to build for, as uname names it. Scripts pass it on in the environment.
choose_arch() {
    export CLOCHE_ARCH=$1
    arch=$1 build=$top/build cross=false
    case $arch in
    x86_64) debian_arch=amd64 ;;
    aarch64) debian_arch=arm64 ;;
    *) die "Cloche runs on x86_64 and aarch64, not on $arch" ;;
    esac
    [[ $arch == "$(uname -m)" ]] || build=$top/build-$arch cross=true
    ! $cross || [[ $arch == aarch64 ]] || die "only aarch64 can be built on another architecture"
}

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "${0##*/}: $*"
    exit 1
}

# Prints the comment at the top of the script and exits with the given code.
show_usage() {
    sed -n '2,/^$/s/^# \?//p' "$0"
    exit "$1"
}

# A short hash of standard input, for the name of a cache entry.
digest() {
    sha256sum | cut -c1-16
}

# cached NAME COMMAND...: prints the path of the cache's directory NAME. If there is none yet,
# COMMAND fills it first. COMMAND runs in a scratch directory and finds the one to fill in $out.
# The entry appears whole or not at all, and whoever wants it meanwhile waits for it.
cached() {
    local entry=$cache/$1 out=$cache/$1.partial/out
    shift
    [[ -d $entry ]] || (
        mkdir -p "$cache"
        exec {lock}>"$entry.lock"
        flock --nonblock "$lock" || {
            say "Waiting for another build of ${entry##*/}"
            flock "$lock"
        }
        [[ -d $entry ]] && exit
        rm -rf "$entry.partial"
        trap 'rm -rf "$entry.partial"' EXIT
        mkdir -p "$out" "$entry.partial/scratch"
        cd "$entry.partial/scratch"
        "$@" >&2
        sync --file-system "$out"
        mv "$out" "$entry"
    )
    printf '%s\n' "$entry"
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "there is no sudo here; run this as root, then try again: $*"
    fi
}

is_installed() {
    [[ $(dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

apt_update() {
    say "Updating the package lists"
    as_root apt-get update -qq >&2
}

# Installs those of the named packages that are missing. Without apt, that is left to the user.
install_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        say "No apt here: assuming that the equivalents of these are installed: $*"
        return
    fi
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    apt_update
    say "Installing ${missing[*]}"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 "${missing[@]}" </dev/null >&2
}

# Whether apt knows a package.
is_available() {
    is_installed "$1" || apt-cache show "$1" &>/dev/null
}

# compile DIRECTORY [MESON OPTION...]: builds the C code in that directory of the checkout.
compile() {
    local directory=$top/$1 log
    shift
    if [[ ! -f $directory/build.ninja ]]; then
        log=$(meson setup "$@" "$directory" "$top" 2>&1) || die "meson failed: $log"
    fi
    if [[ -t 2 ]]; then
        ninja -C "$directory" >&2
    else
        log=$(ninja -C "$directory" 2>&1) || die "cannot compile: $(grep -v '^\[' <<<"$log")"
    fi
}

# download_package NAME: into the current directory.
download_package() {
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$1"
}

# In a cross build, gives the rest of this shell an apt for the other architecture. Its lists are
# in the current directory, so the machine's own stay as they are.
use_apt_of_arch() {
    $cross || return 0
    mkdir -p apt/lists/partial apt/cache
    cat >apt/config <<END
APT::Architecture "$debian_arch";
APT::Architectures { "$debian_arch"; };
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Dir::State::Lists "$PWD/apt/lists";
Dir::State::status "/dev/null";
Dir::Cache "$PWD/apt/cache";
END
    export APT_CONFIG=$PWD/apt/config
    apt-get update -qq >&2
}

# link_asset TARGET NAME: makes $build/share/NAME a link to TARGET, with no moment in between.
link_asset() {
    local link=$build/share/$2
    [[ $(readlink "$link") != "$1" ]] || return 0
    mkdir -p "${link%/*}"
    ln --symbolic --force --no-target-directory "$1" "$link"
}

choose_arch "${CLOCHE_ARCH:-$(uname -m)}"
