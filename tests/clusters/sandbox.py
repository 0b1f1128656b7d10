"""Isolation for the real servers that the cluster tests start. Needs root.

A sandbox has its own network, PIDs, mounts, host name and IPC. Only loopback is up, so nothing
can reach out, and fixed port numbers never clash. The kernel kills everything inside when the
sandbox's first process exits, which it does when its stdin closes: also if the tests are killed.
"""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

NOBODY = 65534
CLONE_NEWNET = 0x40000000
UNSHARE = ("unshare", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child")

FIRST_PROCESS = """
import signal, subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True, timeout=30)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Orphans come here: let the kernel reap them.
print("ready", flush=True)
sys.stdin.read()
"""


class Sandbox:
    uid = gid = NOBODY

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            self.folder = Path(tempfile.mkdtemp(prefix="tm-sandbox-"))
            undo.callback(shutil.rmtree, self.folder)
            os.chown(self.folder, self.uid, self.gid)

            self._holder = subprocess.Popen(
                [*UNSHARE, sys.executable, "-I", "-c", FIRST_PROCESS],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            undo.callback(self._holder.communicate, timeout=60)
            if self._holder.stdout.readline() != b"ready\n":
                raise RuntimeError("cannot make namespaces: these tests must run as root")
            self._namespaces = f"/proc/{self._holder.pid}/ns"
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exception):
        self._undo.close()

    def command(self, argv, user=True):
        """`argv`, wrapped to run inside and in `folder`: unprivileged, or else as root.

        The program is a child of the wrapper, which passes on its exit status but no signals.
        To end it before the sandbox ends, signal that child.
        """
        wrapper = [
            "nsenter",
            f"--net={self._namespaces}/net",
            f"--pid={self._namespaces}/pid_for_children",
            f"--mount={self._namespaces}/mnt",
            f"--uts={self._namespaces}/uts",
            f"--ipc={self._namespaces}/ipc",
            "--",
            "env",
            f"--chdir={self.folder}",
        ]
        if user:
            wrapper += [f"HOME={self.folder}", "setpriv", "--no-new-privs", "--clear-groups"]
            wrapper += [f"--reuid={self.uid}", f"--regid={self.gid}", "--"]
        return [*wrapper, *map(str, argv)]

    @contextlib.contextmanager
    def entered(self):
        """Puts this thread, and the threads and processes it starts, on the sandbox's network."""
        with open("/proc/thread-self/ns/net") as outside, open(f"{self._namespaces}/net") as inside:
            _join_network(inside)
            try:
                yield
            finally:
                _join_network(outside)


def _join_network(namespace):
    # os.setns is new in Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), namespace.name)
