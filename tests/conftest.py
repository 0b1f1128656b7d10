import contextlib
import os
import signal
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest

from tests import namespace
from tests.support import World

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
# The tests may themselves be running in a job or an allocation.
for name in ("TM_JOBID", "TM_SOCKET", "TM_TASK", "TM_REGISTRY", "SLURM_JOB_ID", "PBS_JOBID"):
    os.environ.pop(name, None)
# Under `nohup` or `&` these are ignored, and tm would rightly go on ignoring them.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        is_ctrl_c = number == signal.SIGINT
        signal.signal(number, signal.default_int_handler if is_ctrl_c else signal.SIG_DFL)
# This is remembered, so tmp_path is never inside a world's TMPDIR.
tempfile.gettempdir()


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    namespace.enter(config)


@contextlib.contextmanager
def new_world():
    # Not under tmp_path, which is too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="tm-test-", dir="/tmp") as folder:
        world = World(Path(folder))
        with pytest.MonkeyPatch.context() as patch:
            for name, value in world.variables.items():
                patch.setenv(name, value)
            try:
                yield world
            finally:
                world.close()


@pytest.fixture
def world():
    """Also sets this process's environment, so the Python API works in the same world."""
    with new_world() as made:
        yield made


@pytest.fixture(scope="module")
def shared_world():
    """For a job that a whole module's tests share."""
    with new_world() as made:
        yield made
