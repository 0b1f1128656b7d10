"""Builds tm's C: `tm-sister`, `libtm`, and the cffi module `_core` against the stable ABI.

    python build_ext.py [--sister-for MACHINE] [FOLDER]

All go to FOLDER, by default tm/_native. With --sister-for, CC is a cross compiler, and the one
result is `tm-sister-MACHINE`. Objects are kept under build/, and only what has changed is compiled
again. CC, CPPFLAGS, CFLAGS, LDFLAGS, AR and OBJCOPY apply. STATIC_CC, if set, builds the sister in
place of CC, and must be able to link it statically; the PMIx helper inside it is still built by CC.
The sister has no symbols unless CFLAGS has -g or -fsanitize. Whatever the flags, everything is
position-independent, and has the stack protector, _FORTIFY_SOURCE and full RELRO.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from cffi import FFI

from build_tools import (
    BUILD,
    CFLAGS,
    COMPILER,
    GENERATED,
    SOURCE,
    STATIC_COMPILER,
    BuildError,
    compile_all,
    compile_command,
    folder_for,
    is_fresh,
    link,
    run,
    write_if_changed,
)

SISTER_SOURCES = ["wire/*.c", "relay/*.c", "net/*.c", "host/*.c", "sister/*.c", "copy/*.c"]
PMIX_SOURCES = ["wire/*.c", "net/owner.c", "pmix/*.c"]
CORE_SOURCES = ["wire/*.c", "relay/*.c", "net/*.c", "binding/*.c"]

PYTHON_HEADERS = [f"-I{sysconfig.get_path(name)}" for name in ("include", "platinclude")]
LIBRARIES = ["-lssl", "-lcrypto", "-pthread"]

PREREQUISITES = [
    ("a C compiler", "stdio.h", "build-essential", "gcc"),
    ("Python's headers", "Python.h", "python3-dev", "python3-devel"),
    ("OpenSSL's headers", "openssl/ssl.h", "libssl-dev", "openssl-devel"),
]


def check_prerequisites() -> None:
    """Names the package to install, which a page of compiler errors would not."""
    command = [*COMPILER, *CFLAGS, *PYTHON_HEADERS, "-E", "-xc", "-"]
    for what, header, debian, red_hat in PREREQUISITES:
        try:
            program = f"#include <{header}>\n".encode()
            subprocess.run(command, input=program, capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            raise SystemExit(
                f"Building tm needs {what}: install {debian} (Debian, Ubuntu) "
                f"or {red_hat} (Red Hat, Fedora, SUSE)."
            ) from None


def write_messages() -> None:
    GENERATED.mkdir(parents=True, exist_ok=True)
    generate = runpy.run_path(str(SOURCE / "wire/generate.py"))["generate"]
    for name, text in generate(Path("tm/_wire")).items():
        write_if_changed(GENERATED / name, text)


def find(patterns: list[str]) -> list[Path]:
    written = [path for pattern in patterns for path in sorted(SOURCE.glob(pattern))]
    return [GENERATED / "messages.c", *written]


def static_libraries() -> list[str]:
    """Some builds of OpenSSL need zlib or zstd, which only pkg-config knows."""
    command = ["pkg-config", "--static", "--libs", "openssl"]
    try:
        return shlex.split(subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True))
    except (OSError, subprocess.CalledProcessError):
        return ["-ldl"]


def build_pmix_helper(flags: list[str]) -> Path:
    """Returns it as C source, since it travels inside the sister. It has to load libpmix, and so
    cannot be static."""
    helper, source = BUILD / "tm-pmix", GENERATED / "pmix_helper.c"
    objects = compile_all(find(PMIX_SOURCES), flags)
    link(objects, ["-fPIE", "-pie", "-Wl,--gc-sections", "-s", "-ldl", "-pthread"], helper)
    image = ",".join(map(str, helper.read_bytes()))
    lines = ['#include "host/pmix.h"', f"const unsigned char PMIX_HELPER[] = {{{image}}};"]
    lines.append("const size_t PMIX_HELPER_SIZE = sizeof PMIX_HELPER;\n")
    write_if_changed(source, "\n".join(lines))
    return source


def link_statically(objects: list[str], flags: list[str], target: Path) -> bool:
    flags = [*flags, *static_libraries()]
    if STATIC_COMPILER:
        link(objects, ["-static-pie", *flags], target, STATIC_COMPILER)
        return True
    # Some toolchains link a static PIE that cannot start. One for another machine cannot be tried.
    with contextlib.suppress(BuildError):
        link(objects, ["-static-pie", *flags], target)
        if target.name == "tm-sister":
            run(target.absolute(), "version")
        return True
    with contextlib.suppress(BuildError):
        link(objects, ["-static", *flags], target)
        print("tm-sister has a fixed address: this toolchain has no static PIE.", file=sys.stderr)
        return True
    return False


def build_sister(target: Path) -> None:
    version = runpy.run_path("tm/_version.py")["VERSION"]
    flags = ["-fPIE", "-ffunction-sections", "-fdata-sections", f'-DTM_VERSION="{version}"']
    compiler = STATIC_COMPILER or COMPILER
    objects = compile_all([*find(SISTER_SOURCES), build_pmix_helper(flags)], flags, compiler)
    is_sanitized = any(flag.startswith("-fsanitize") for flag in CFLAGS)
    keeps_symbols = is_sanitized or any(flag.startswith("-g") for flag in CFLAGS)
    flags = ["-fPIE", "-Wl,--gc-sections", *([] if keeps_symbols else ["-s"]), *LIBRARIES]
    if not is_sanitized and link_statically(objects, flags, target):
        return
    link(objects, ["-pie", *flags], target)
    print("tm-sister is linked dynamically: hosts need this libc and OpenSSL.", file=sys.stderr)


def write_binding() -> Path:
    header, binding = SOURCE / "binding/core.h", BUILD / "_core.c"
    if not is_fresh(binding, [str(header), __file__]):
        lines = header.read_text().splitlines()
        ffi = FFI()
        ffi.cdef("\n".join(line for line in lines if not line.startswith("#")))
        ffi.set_source("tm._native._core", '#include "binding/core.h"')
        BUILD.mkdir(parents=True, exist_ok=True)
        binding.unlink(missing_ok=True)
        with contextlib.redirect_stdout(io.StringIO()):
            ffi.emit_c_code(str(binding))
    return binding


def build_core(target: Path) -> None:
    flags = ["-fPIC", "-fvisibility=hidden", "-DPy_LIMITED_API=0x030A0000", *PYTHON_HEADERS]
    objects = compile_all([write_binding(), *find(CORE_SOURCES)], flags)
    # An OpenSSL that is linked in must stay apart from the one that Python's `ssl` has loaded.
    flags = ["-fPIC", "-shared", "-Wl,--gc-sections,--exclude-libs,ALL"]
    link(objects, [*flags, *LIBRARIES, "-ldl"], target)


def build_libtm(prefix: Path) -> None:
    # An archive that held a compiler's own bytecode would suit no other.
    flags = ["-fPIC", "-fvisibility=hidden", "-fno-lto"]
    objects = compile_all(find(["wire/*.c", "libtm/*.c"]), flags)
    include, lib = prefix / "include", prefix / "lib"
    for folder in (include, lib):
        folder.mkdir(parents=True, exist_ok=True)
    shutil.copy2(SOURCE / "libtm/tm.h", include)
    link(objects, ["-shared", "-Wl,-soname,libtm.so"], lib / "libtm.so")
    # The names that configure scripts try. Programs then need libtm.so, which hides no real one.
    for name in ("libpbs.so", "libtorque.so"):
        (lib / name).write_text("INPUT(libtm.so)\n")
    archive = folder_for(compile_command(flags)) / "libtm.a"
    if not is_fresh(archive, objects):
        # In one object all but the calls can be made local, and so clash with no program's names.
        merged = archive.with_suffix(".o")
        merging = ["-r", "-nostdlib", "-fno-lto", "-fno-sanitize=all"]
        run(*COMPILER, *CFLAGS, *merging, *objects, "-o", merged)
        run(os.environ.get("OBJCOPY") or "objcopy", "--localize-hidden", merged)
        run(os.environ.get("AR") or "ar", "rcs", archive, merged)
    shutil.copy2(archive, lib)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--sister-for", metavar="MACHINE", help="as `uname -m` prints it")
    parser.add_argument("folder", nargs="?", type=Path, default="tm/_native")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    write_messages()
    try:
        if args.sister_for:
            build_sister(args.folder / f"tm-sister-{args.sister_for}")
        else:
            build_core(args.folder / "_core.abi3.so")
            build_sister(args.folder / "tm-sister")
            build_libtm(args.folder / "libtm")
    except BuildError as error:
        check_prerequisites()
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
