"""Times with units, wherever a number of seconds is taken."""

import pytest

from tm._client.where import make_where
from tm._errors import UsageError
from tm._launch import checks
from tm._launch.spec import Spec
from tools import reference

TIMES = {"90": 90, "90s": 90, "30m": 1800, "1.5h": 5400, "1d": 86400}


def test_every_flag_for_seconds_takes_a_unit():
    flags = [
        action
        for command in reference.commands().values()
        for action in command._actions
        if action.metavar == "S" and action.type
    ]
    assert len(flags) > 15
    for flag in flags:
        assert {text: flag.type(text) for text in TIMES} == TIMES, flag.option_strings


def test_so_do_pythons_keywords():
    rules = Spec(["true"], timeout="2h", grace="90s").rules
    assert (rules.timeout, rules.grace, make_where(host_timeout="1m").host_timeout) == (
        7200,
        90,
        60,
    )


@pytest.mark.parametrize("text", ["", "m", "5ms", "1:30", "-1m", "nan", "2 hours"])
def test_anything_else_is_refused(text):
    with pytest.raises(UsageError, match="such as 30m"):
        checks.seconds("the timeout", text)
