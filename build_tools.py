"""Runs the compiler and the linker for build_ext.py, and only for what has changed."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

# Builds run in the project's root.
SOURCE = Path("csrc")
BUILD = Path("build/native")
GENERATED = BUILD / "generated"

COMPILER = shlex.split(os.environ.get("CC") or "cc")
STATIC_COMPILER = shlex.split(os.environ.get("STATIC_CC", ""))
CFLAGS = shlex.split(" ".join(os.environ.get(name, "") for name in ("CPPFLAGS", "CFLAGS")))
LDFLAGS = shlex.split(os.environ.get("LDFLAGS", ""))
COMMON_FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-D_GNU_SOURCE"]
COMMON_FLAGS += [f"-I{SOURCE}", f"-I{GENERATED}"]
# These come after the user's flags, and so overrule them.
HARDENED_LINKING = ["-Wl,-z,relro,-z,now,-z,noexecstack"]


def hardening() -> list[str]:
    """Follows CFLAGS, and keeps whatever is stronger there."""
    level = 3 if any(flag.endswith("-D_FORTIFY_SOURCE=3") for flag in CFLAGS) else 2
    protected = "all" if "-fstack-protector-all" in CFLAGS else "strong"
    # By -Wp, which the preprocessor sees after any plain -D or -U.
    flags = [f"-fstack-protector-{protected}", f"-Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE={level}"]
    # glibc fortifies only optimised code, and -Og is the level that is made for debuggers.
    is_unoptimised = [flag for flag in CFLAGS if flag.startswith("-O")][-1:] == ["-O0"]
    return [*flags, "-Og"] if is_unoptimised else flags


class BuildError(Exception):
    """Holds what the compiler or the linker said."""


def run(*command: str | Path) -> str:
    """Returns the warnings."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(str(error)) from None
    if result.returncode:
        raise BuildError(result.stderr)
    return result.stderr


def folder_for(command: list[str]) -> Path:
    """Each command line has a folder of its own, so other flags never meet these results."""
    folder = BUILD / hashlib.sha256(os.fsencode(shlex.join(command))).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def is_fresh(result: Path, inputs: list[str]) -> bool:
    try:
        return all(os.stat(path).st_mtime_ns < result.stat().st_mtime_ns for path in inputs)
    except FileNotFoundError:
        return False


def compile_one(command: list[str], source: Path) -> str:
    result = folder_for(command) / "-".join(source.with_suffix(".o").parts)
    rule = result.with_suffix(".d")  # "result: source header...", as for make
    if not (rule.exists() and is_fresh(result, rule.read_text().replace("\\\n", "").split()[1:])):
        result.unlink(missing_ok=True)
        sys.stderr.write(run(*command, "-MMD", "-MF", rule, "-c", source, "-o", result))
    return str(result)


def compile_command(flags: list[str], compiler: list[str] = COMPILER) -> list[str]:
    return [*compiler, *COMMON_FLAGS, *CFLAGS, *flags, *hardening()]


def compile_all(sources: list[Path], flags: list[str], compiler: list[str] = COMPILER) -> list[str]:
    command = compile_command(flags, compiler)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(partial(compile_one, command), sources))


def link(
    objects: list[str], flags: list[str], target: Path, compiler: list[str] = COMPILER
) -> None:
    given = [flag for flag in (*CFLAGS, *objects, *LDFLAGS) if flag != "-no-pie"]
    if "-static-pie" in flags:
        # glibc crashes as it starts a static PIE that has a run path, and conda's flags give one.
        given = [flag for flag in given if not flag.startswith(("-Wl,-rpath,", "-Wl,-rpath="))]
    # With -flto the code is made only now.
    command = [*compiler, *given, *flags, *hardening(), *HARDENED_LINKING]
    result = folder_for(command) / target.name
    if not is_fresh(result, objects):
        # Static OpenSSL always draws warnings about getaddrinfo and dlopen, which tm never calls.
        run(*command, "-o", result)
    if not target.exists() or target.stat().st_mtime_ns != result.stat().st_mtime_ns:
        # By a rename, since the old one may be running.
        os.replace(shutil.copy2(result, f"{target}.new"), target)


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
