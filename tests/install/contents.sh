#!/bin/bash
# contents.sh FOLDER: unpacks the wheel of `make dist` there, and checks what auditwheel cannot.
set -euxo pipefail
dist=$PWD/dist conda=$PWD/build/toolchain/conda
python3 -m zipfile --extract "$dist"/*.whl "$1"
python3 tests/hardening.py "$1"/tm/_native
cd "$1"/tm/_native
chmod +x tm-sister*

# Each sister holds a PMIx helper, which must load on its machine with the oldest glibc.
for machine in x86_64 aarch64; do
    [ $machine = x86_64 ] && sister=tm-sister || sister=tm-sister-$machine
    # The start of a 64-bit ELF file that is linked to be loaded anywhere.
    at=$(LC_ALL=C grep -obUaP '\x7fELF\x02\x01\x01\x00{9}\x03\x00' "$sister" | tail -1 | cut -d : -f 1)
    tail -c "+$((at + 1))" "$sister" >helper
    libraries=$conda/$machine-conda-linux-gnu/sysroot/lib64
    # With nothing on stdin it has no orders, and exits.
    timeout 60 "qemu-$machine" -E LD_BIND_NOW=1 "$libraries/ld-2.28.so" --inhibit-cache \
        --library-path "$libraries" ./helper </dev/null
done

# OpenSSL obeys a file in this folder, so it must be one that only root can make.
grep -qaF 'OPENSSLDIR: "/usr/lib/ssl"' _core.abi3.so

openssl=$(./tm-sister checkup | grep -oP 'OpenSSL \K[0-9.]+')
cd ../../*.dist-info/licenses
grep -F "OpenSSL, Debian's $openssl-" LICENSE.third-party
grep -q 'GNU LESSER GENERAL PUBLIC LICENSE' LICENSE.glibc
grep -q 'TERMS AND CONDITIONS FOR USE, REPRODUCTION' LICENSE.openssl
grep -q 'GCC RUNTIME LIBRARY EXCEPTION' LICENSE.gcc
grep -q 'Permission is hereby granted' LICENSE.cffi
source=$(grep -o 'glibc-source_.*' LICENSE.third-party)
[[ $(dpkg-deb --contents "$dist/$source") == *"/glibc-2."*".tar.xz"* ]]

set +x
echo "both PMIx helpers load with glibc 2.28, all is hardened, and the licences are there"
