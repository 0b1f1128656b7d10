from pathlib import Path

from tests import hardening
from tm._native import sister


def test_everything_that_is_built_is_hardened():
    assert hardening.faults(Path(sister.PATH).parent) == {}
