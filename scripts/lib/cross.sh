# Building and testing for arm64 on another architecture. Source common.sh first.
# shellcheck shell=bash disable=SC2154  # common.sh sets $top, $build and $out

# shellcheck source=scripts/lib/debian-root.sh
source "$top/scripts/lib/debian-root.sh"

# What the VM tests run on their host, besides Cloche.
host_programs=(base-files base-passwd bash dash coreutils diffutils findutils grep gzip sed mawk tar
    util-linux mount libc-bin procps iproute2 netbase busybox-static cpio e2fsprogs binutils
    ca-certificates curl git jq openssl skopeo zstd docker-registry device-tree-compiler musl-tools
    python3 python3-pytest python3-yaml python3-fastjsonschema python3-seccomp python3-bcrypt)

# Nothing in it has run, so this does the little that its packages' scripts would have done.
build_foreign_root() {
    local link packages=("${libraries[@]}" "${host_programs[@]}")
    say "Building a Debian for $debian_arch, to link against and to test in"
    debian_root root.tar --variant extract --include "${packages[*]}"
    mkdir -p "$out"/usr/{bin,sbin,lib}
    ln --symbolic --target-directory "$out" usr/{bin,sbin,lib}
    tar --extract --file root.tar --directory "$out" --keep-directory-symlink --no-same-owner \
        --exclude='./dev/*' --exclude='./usr/share/'{doc,man,locale}
    # The compiler would follow an absolute link into this machine's own files.
    find "$out/usr" -type l -lname '/*' | while read -r link; do
        ln --symbolic --relative --force --no-target-directory "$out$(readlink "$link")" "$link"
    done
    cp "$out/usr/share/base-passwd/passwd.master" "$out/etc/passwd"
    cp "$out/usr/share/base-passwd/group.master" "$out/etc/group"
    printf '%s\n' '127.0.0.1 localhost' '::1 localhost' >"$out/etc/hosts"
    mkdir -p "$out/etc/ssl/certs"
    cat "$out"/usr/share/ca-certificates/mozilla/*.crt >"$out/etc/ssl/certs/ca-certificates.crt"
    ln --symbolic mawk "$out/usr/bin/awk"
    # Bytecode is the same everywhere, and takes minutes to make under emulation.
    /usr/bin/python3 -m compileall -qq -s "$out" -p / "$out"/usr/lib/python3* || true
}

# Prints its directory in the cache.
foreign_root() {
    cached "$debian_arch-root-$({ cat "${BASH_SOURCE[0]}" && echo "${libraries[@]}" &&
        debian_mirrors; } | digest)" build_foreign_root
}

# Meson reads a cross file once, so it is given the path of a link that can follow the cache.
cross_compile() {
    local root
    root=$(foreign_root)
    ln --symbolic --force --no-target-directory "$root" "$build/sysroot"
    printf '%s\n' '[constants]' "sysroot = '$build/sysroot'" >"$build/sysroot.ini"
    compile "${build##*/}" --cross-file "$top/packaging/$arch.ini" --cross-file "$build/sysroot.ini"
}
