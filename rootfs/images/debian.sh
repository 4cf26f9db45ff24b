# Debian 12 with Python, pip, git, curl and bash, from the mirrors that this machine's apt uses.
# shellcheck shell=bash

suite=bookworm

# As lines of a sources.list. On a machine with none, mmdebstrap falls back on its own.
mirrors() {
    # shellcheck disable=SC2016  # these are apt's variables
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' \
        'Identifier: Packages' 'Origin: Debian' 'Component: main' |
        awk -v suite="$suite" '$3 ~ "^(" suite "|(old)*stable)(-updates|-security)?$"' | sort -u
}

inputs() {
    mirrors
}

prepare() {
    local sources proxy
    mapfile -t sources < <(mirrors)
    eval "$(apt-config shell proxy Acquire::http::Proxy)"
    say "Fetching and installing its packages, once: a minute or two"
    # Without root, mmdebstrap uses a user namespace if it may, else fakechroot.
    env ${proxy:+"http_proxy=$proxy"} TMPDIR=/var/tmp mmdebstrap --variant minbase --format tar \
        --include bash,ca-certificates,curl,git,netbase,procps,python3,python3-pip,python3-venv \
        --dpkgopt 'path-exclude=/usr/share/man/*' \
        --dpkgopt 'path-exclude=/usr/share/locale/*' \
        --dpkgopt 'path-exclude=/usr/share/doc/*' \
        --dpkgopt 'path-include=/usr/share/doc/*/copyright' \
        "$suite" - "${sources[@]}" </dev/null >root.tar 2>mmdebstrap.log ||
        die "mmdebstrap failed: $(tail -n 20 mmdebstrap.log)"
}

populate() {
    local root=$1
    tar --extract --file root.tar --directory "$root" --numeric-owner --same-permissions \
        --exclude './dev/*'
    # mmdebstrap copies these two from the machine that it runs on.
    rm -f "$root/etc/hostname" "$root/etc/resolv.conf"
    touch "$root/etc/resolv.conf"
    printf '%s\n' '127.0.0.1 localhost' '::1 localhost' >"$root/etc/hosts"
    # A sandbox has no system Python worth protecting from `pip install`.
    printf '%s\n' '[global]' 'break-system-packages = true' 'root-user-action = ignore' \
        >"$root/etc/pip.conf"
}
