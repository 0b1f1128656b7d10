"""tm kills processes. Tests that run as root get a PID namespace, and so can reach nothing else."""

import os
import subprocess
import sys

import pytest

# Names the namespace that was made for these tests.
MARK = "TESTS_PID_NAMESPACE"
MACHINES_OWN = "pid:[4026531836]"
UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
# It reaps orphans until the tests end, and leaves Ctrl-C to them.
FIRST_PROCESS = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.environ["{MARK}"] = os.readlink("/proc/self/ns/pid")
if not (tests := os.fork()):
    os.execv(sys.argv[1], sys.argv[1:])
while (ended := os.wait())[0] != tests:
    continue
status = os.waitstatus_to_exitcode(ended[1])
sys.exit(status if status >= 0 else 128 - status)
"""


def enter(config):
    """Starts this pytest again in a new namespace, unless it needs none."""
    ours = os.readlink("/proc/self/ns/pid")
    if os.geteuid() != 0 or os.environ.get(MARK) == ours:
        return
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True, timeout=60)
    if trial.returncode:
        if ours != MACHINES_OWN:
            return  # A container is one already, and may not make more.
        raise pytest.UsageError(f"as root the tests need a PID namespace: {trial.stderr.strip()}")
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()
    os.chdir(config.invocation_params.dir)
    first = [sys.executable, "-IS", "-c", FIRST_PROCESS]
    os.execvp(UNSHARE[0], [*UNSHARE, *first, sys.executable, *sys.orig_argv[1:]])
