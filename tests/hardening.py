"""Checks that the native files in a folder are hardened: `python hardening.py FOLDER`."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

# The start of a 64-bit ELF file that may be loaded anywhere.
MOVABLE = re.compile(rb"\x7fELF\x02\x01\x01[\0\3]\0{8}\x03\0")
PROTECTED = {"stack protector": r"__stack_chk_fail", "_FORTIFY_SOURCE": r"printf_chk"}
LINKED = {
    "PIE": r"Type: +DYN",
    "RELRO": r"GNU_RELRO",
    "binding at the start": r"BIND_NOW|Flags:.* NOW",
    "a stack that cannot be executed": r"GNU_STACK.* RW ",
}


def output(*command):
    return subprocess.check_output(command, text=True, timeout=60)


def lacking(text, marks):
    return [name for name, mark in marks.items() if not re.search(mark, text)]


def faults_of(path):
    headers = output("readelf", "-W", "--file-header", "--segments", "--dynamic", "--syms", path)
    if "(NEEDED)" in headers:
        return lacking(headers, LINKED | PROTECTED)
    # A static file has those names from its libraries too, so only a function of ours can tell.
    if " buffer_print\n" not in headers:
        return lacking(headers, LINKED)
    code = output("objdump", "--disassemble=buffer_print", path)
    return lacking(headers, LINKED) + lacking(code, PROTECTED)


def faults(folder):
    """What each file lacks."""
    found = {name: faults_of(folder / name) for name in ("_core.abi3.so", "libtm/lib/libtm.so")}
    found["libtm.a"] = lacking(output("nm", folder / "libtm/lib/libtm.a"), PROTECTED)
    for sister in {folder / "tm-sister", *folder.glob("tm-sister-*")}:
        found[sister.name] = faults_of(sister)
        image = sister.read_bytes()
        start = MOVABLE.search(image, 1)
        with tempfile.NamedTemporaryFile(buffering=0) as helper:
            helper.write(image[start.start() :] if start else b"")
            found[f"{sister.name}'s PMIx helper"] = faults_of(helper.name) if start else ["PIE"]
    return {name: lacks for name, lacks in found.items() if lacks}


if __name__ == "__main__":
    sys.exit(faults(Path(sys.argv[1])) or 0)
