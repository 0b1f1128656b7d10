"""The tests' own guards."""

import os
import sys

import psutil
import pytest

from tests import namespace
from tests.support import KILL_OWN_SISTER


@pytest.mark.skipif(namespace.MARK not in os.environ, reason="only for root, outside a container")
def test_roots_tests_see_only_their_own_processes():
    assert psutil.Process(1).cmdline()[:4] == [sys.executable, "-IS", "-c", namespace.FIRST_PROCESS]


def test_a_parent_that_is_no_sister_is_not_killed(world):
    assert world.run("sh", "-c", 'sh -c "$0"; echo alive', KILL_OWN_SISTER).stdout == "alive\n"
