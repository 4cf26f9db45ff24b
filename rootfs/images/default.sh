# The default image: BusyBox, and the files that programs expect around them.
# shellcheck shell=bash

# shellcheck disable=SC2154  # common.sh sets $cross and $build
if $cross; then
    busybox=$build/sysroot/usr/bin/busybox emulator=(qemu-"$arch")
else
    busybox=$(command -v busybox) || die "the default image needs a static busybox"
    emulator=()
fi

inputs() {
    ! ldd "$busybox" &>/dev/null || die "$busybox is not static; install busybox-static"
    cat "$busybox"
}

pack() {
    local root=tree applet
    mkdir -p "$root"/{dev,etc,home,mnt,opt,proc,run,srv,sys,usr/{bin,sbin,local/bin},var/log}
    mkdir -m 700 "$root/root"
    mkdir -m 1777 "$root/tmp" "$root/var/tmp"
    ln -s usr/bin "$root/bin"
    ln -s usr/sbin "$root/sbin"
    ln -s ../run "$root/var/run"
    ln -s ../proc/self/mounts "$root/etc/mtab"

    install "$busybox" "$root/usr/bin/busybox"
    for applet in $("${emulator[@]}" "$busybox" --list); do
        [[ $applet == busybox ]] || ln -s busybox "$root/usr/bin/$applet"
    done

    printf '%s\n' root:x:0:0:root:/root:/bin/sh nobody:x:65534:65534:nobody:/:/bin/false \
        >"$root/etc/passwd"
    printf '%s\n' root:x:0: tty:x:5: nogroup:x:65534: >"$root/etc/group"
    printf '%s\n' '127.0.0.1 localhost' '::1 localhost' >"$root/etc/hosts"
    printf '%s\n' ID=cloche 'NAME=Cloche' 'PRETTY_NAME="Cloche (BusyBox)"' >"$root/etc/os-release"
    touch "$root/etc/resolv.conf"
    tar --create --file "$1" --owner 0 --group 0 --directory "$root" .
}
