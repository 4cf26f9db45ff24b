# Debian 12 as a tar, from the mirrors that this machine's apt uses. Source it after common.sh.
# shellcheck shell=bash disable=SC2154  # common.sh sets $cross and $debian_arch

suite=bookworm

# As lines of a sources.list. On a machine with none, mmdebstrap falls back on its own.
debian_mirrors() {
    # shellcheck disable=SC2016  # these are apt's variables
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' \
        'Identifier: Packages' 'Origin: Debian' 'Component: main' |
        awk -v suite="$suite" '$3 ~ "^(" suite "|(old)*stable)(-updates|-security)?$"' | sort -u
}

# debian_root TAR [MMDEBSTRAP OPTION...]
debian_root() {
    local tar=$1 sources proxy
    shift
    # Only a variant that runs the packages' scripts needs an emulator, and it will say so.
    ! $cross || set -- --architectures "$debian_arch" --skip check/qemu "$@"
    mapfile -t sources < <(debian_mirrors)
    eval "$(apt-config shell proxy Acquire::http::Proxy)"
    say "Fetching its packages, once: a minute or two"
    # Without root, mmdebstrap uses a user namespace if it may, else fakechroot.
    env ${proxy:+"http_proxy=$proxy"} TMPDIR=/var/tmp mmdebstrap --format tar "$@" \
        "$suite" - "${sources[@]}" </dev/null >"$tar" 2>mmdebstrap.log ||
        die "mmdebstrap failed: $(tail -n 20 mmdebstrap.log)"
}
