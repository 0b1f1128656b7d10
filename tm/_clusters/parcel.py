"""Getting the sister onto a host that has only a POSIX shell.

The host runs `Parcel.command`, with the job's key as the first line of stdin. That looks for our
sister for its kind of machine, in a private folder named after the checksum, and becomes it.
Failing that it prints a line for `wanted_in` and reads on: if `Parcel.contents` follows, it keeps
the sister for next time, and if stdin ends it exits.
"""

from __future__ import annotations

import os
import shlex
import zlib
from typing import NamedTuple

from tm._clusters.roll import FAILURE
from tm._errors import TMError
from tm._native import sister

WANTED = "@tm-wanted@"

# Any login shell must pass this on in one pair of single quotes, so it has no quote of that kind,
# no backslash, no `!`, and at most 1,024 characters. The odd names keep clear of the variables
# that tasks inherit.
#   _c      what `cksum` prints for the sister that suits this machine, _m
#   _fail   gives up, with a reason
#   _each   runs its arguments for each base folder _b, which would hold the file _f in _d
#   _safe   whether a path has no link, and only we and root can change it or any folder above it;
#           `ls` goes from the top down, so nothing that it has passed can be swapped. Above
#           a file of ours, root is whoever owns /, who has another number in a user namespace
#   _good   whether a file may be run, and is whole
_TOOLS = """
_fail() { echo "%FAILURE% %LABEL% $*"; exit 1; };
_each() {
    for _b in "${XDG_CACHE_HOME:-$HOME/.cache}" "$TMPDIR" /tmp /var/tmp "$XDG_RUNTIME_DIR" /dev/shm;
    do case $_b in /*) _b=$(cd -P "$_b" 2>&-&&pwd) &&
        _d=$_b/tm-sister-$_u-${_c% *} && _f=$_d/tm-sister && "$@"; esac; done;
};
_safe() (
    r=; [ -O "$1" ]||r=0; while [ "${1%/*}" ];do set -- "${1%/*}" "$@";done;
    ls -ldn / "$@" 2>&1|while read p n o n;do case $o$p in
        ${r:=$o}d????????t*|$r[d-]????-??-*|$_u[d-]????-??-*);;*)exit 1;esac;done
);
_good() { [ -x "$1" ] && [ "$(cksum <"$1")" = "$_c" ]; };
_run() { [ -x "$_f" ] && _safe "$_f" && _good "$_f" && exec "$_f" "$@"; };
_m=$(uname -sm); _u=$(id -u);
case $_m in %CHECKSUMS%
    *) _fail "it is $_m, not %MACHINES%; build tm-sister for it, and name that with --sister";;
esac;
_m=${_m#* };
"""
_SHARED = 'for _f in %PATH%-$_m %PATH%; do _run "$@"; done;'
_LOOK = '_each _run "$@";'
_ASK = 'read -r _k; echo "%WANTED% %LABEL% $_m"; read -r _s || exit 0; eval "$_s"'
# The status tells a host that has been reached from a login that has failed.
_GIVE_UP = '(_fail "its copy of tm-sister has been removed"); exit 127'
_GARBLED = '_fail "its request for tm-sister was garbled; try again"'

# The sister can be read only once, so a folder is first tried with as many zeros. Where hosts
# share a home, `ln` leaves alone a copy that another host already runs: NFS would take it away.
_RECEIVE = """
_fits() {
    mkdir -m 700 "$_d";
    _no="cannot be written"; [ -e "$_d" ] || return;
    _no="is open to other users"; _safe "$_d" || return;
    _no="cannot be written"; true >"$_t" || return;
    _no="forbids programs"; chmod 700 "$_t" && [ -x "$_t" ] || return;
    _no="is full"; head -c ${_c#* } /dev/zero >"$_t";
};
_keep() {
    _t=$_d/part-$2-$(uname -n)-$$;
    if ! _fits 2>/dev/null; then
        [ "$_no" = "is open to other users" ] || { rm -f "$_t"; rmdir "$_d"; } 2>/dev/null;
        _why="$_why, $_b $_no"; return;
    fi;
    head -c ${_c#* } >"$_t";
    _good "$_t" || { rm -f "$_t"; _fail "tm-sister did not arrive whole in $_b; try again"; };
    _no=$("$_t" version 2>&1 </dev/null) || {
        rm -f "$_t"; _fail "tm-sister does not run in $_b (${_no##*: }); %REMEDY%";
    };
    ln "$_t" "$_f" 2>/dev/null || { _safe "$_f" && _good "$_f"; } || mv -f "$_t" "$_f";
    rm -f "$_t";
    find "$_d" -name "part-*" -mtime +0 -exec rm -f {} + 2>/dev/null;
    export TM_BOOT_KEY="$_k";
    exec "$_f" "$@";
};
for _s in cksum head; do command -v $_s >/dev/null || _fail "it has no $_s; %REMEDY%"; done;
mkdir -m 700 "${XDG_CACHE_HOME:-${HOME:-/dev/null}/.cache}" 2>/dev/null;
_why=; _each _keep "$@";
_fail "it has nowhere to run tm-sister (${_why#, }); %REMEDY%"
"""

_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Wanted(NamedTuple):
    label: str
    machine: str


def wanted_in(line: str) -> Wanted | None:
    """Who asks for which sister, if this line does."""
    words = line.partition(WANTED)[2].split()
    return Wanted(*words) if len(words) == 2 and words[1].isidentifier() else None


class Parcel:
    def __init__(self, label: str = "-") -> None:
        """`label` is a word of the shell's for the sister's label, which marks what it prints."""
        self._programs = {machine: _read(path) for machine, path in sister.by_machine().items()}
        self._blanks = {
            # Split, so that a wrapper that prints the command is not taken to have said them.
            "FAILURE": FAILURE.replace("-", '""-'),
            "WANTED": WANTED.replace("-", '""-'),
            "LABEL": label,
            "CHECKSUMS": " ".join(
                f'"Linux {machine}") _c="{cksum(program)} {len(program)}";;'
                for machine, program in self._programs.items()
            ),
            "MACHINES": "Linux " + " or ".join(self._programs),
            "REMEDY": "install tm-sister there, and name it with --sister",
        }

    def command(self, arguments: list[str], may_be_shared: bool = False) -> list[str]:
        """Runs the sister. If it `may_be_shared`, the host first tries its path here."""
        path = shlex.quote(os.path.realpath(sister.PATH))
        shared = _SHARED.replace("%PATH%", path) if may_be_shared else ""
        return _shell(f"{self._fill(_TOOLS)} {shared} {self._fill(_LOOK + _ASK)}", arguments)

    def receiving_command(self, arguments: list[str]) -> list[str]:
        """As `command`, but reads the contents even if another host has just shared its copy."""
        return _shell(self._fill(_TOOLS + _ASK), arguments)

    def later_command(self, arguments: list[str]) -> list[str]:
        """Runs the sister that a `command` has left."""
        return _shell(self._fill(_TOOLS + _LOOK + _GIVE_UP), arguments)

    def contents(self, machine: str) -> list[bytes]:
        if machine not in self._programs:  # Something else has written into the host's line.
            return [self._fill(_GARBLED).encode() + b"\n"]
        return [self._fill(_RECEIVE).encode() + b"\n", self._programs[machine]]

    def _fill(self, script: str) -> str:
        for name, text in self._blanks.items():
            script = script.replace(f"%{name}%", text)
        return " ".join(script.split())


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise TMError(f"cannot read {path}: {error.strerror}; reinstall tm") from None


def _shell(script: str, arguments: list[str]) -> list[str]:
    return ["/bin/sh", "-c", script, "tm", *arguments]


def cksum(data: bytes) -> int:
    """What POSIX's `cksum` prints: zlib's CRC with the bits reversed, of the data and its size."""
    size = len(data).to_bytes(8, "little").rstrip(b"\0")
    crc = 0xFFFFFFFF
    for part in (data, size):
        crc = zlib.crc32(part.translate(_BITS_REVERSED), crc)
    return int(f"{crc:032b}"[::-1], 2)
