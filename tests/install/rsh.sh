#!/bin/sh
# rsh.sh HOST COMMAND: a remote shell whose hosts are all this machine, and share a home. On those
# named arm*, `uname` says aarch64 and qemu-user runs such programs. The kernel is told so in a
# user namespace, where from Linux 6.7 that holds for nobody else; an earlier one refuses.
set -eu
case $1 in
arm*) exec unshare --user --map-root-user --mount "$0" inside "$2" ;;
inside)
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    # An ELF header has its machine at byte 18.
    printf '%s\n' ":aarch64:M:18:\\xb7\\x00::$(command -v qemu-aarch64):" \
        >/proc/sys/fs/binfmt_misc/register
    mount -t tmpfs none /usr/local/bin
    printf '#!/bin/sh\n/bin/uname "$@" | sed s/x86_64/aarch64/\n' >/usr/local/bin/uname
    chmod +x /usr/local/bin/uname
    PATH=/usr/local/bin:$PATH
    ;;
esac
exec sh -c "$2"
