import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tm import UsageError
from tm._cli.sweeps.results import as_text
from tm._cli.sweeps.templates import Template
from tm._launch import needs
from tm._wire.launch import WHOLE_GPU


@settings(max_examples=30, deadline=None)
@given(st.text("ab '\"\\$`(){};*#\n", max_size=12).map(lambda text: f"{text}."))
def test_the_shell_takes_a_value_as_it_is_however_it_is_quoted(value):
    places = ["{v}", "'{v}'", '"{v}"', '"$(printf %s {v})"', '"$(printf %s "{v}")"', "''{v}"]
    places += ['"`printf %s {v}`"']
    line = Template(f"printf '%s|' \\' {' '.join(places)}", {"v": "v"}, shell=True)
    shown = subprocess.check_output(["sh", "-c", line.fill({"v": value})], text=True)
    assert shown == "'|" + f"{value}|" * len(places)


def test_other_braces_stay():
    template = Template("{a}{b} {{a}} ${a} {} {1..3}", {"a": "a"}, shell=True)
    assert template.fill({"a": "x"}) == "x{b} {x} ${a} {} {1..3}"
    assert Template("{a}{b}", {"a": "a", "b": "b"}).fill({"a": "{b}", "b": "1"}) == "{b}1"


def test_formulas_become_text_and_numbers_stay():
    for formula in ("=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "--flag"):
        assert as_text(formula) == f"'{formula}"
    for plain in ("-0.5", "+3", "-1e-4", "007", "a=b", ""):
        assert as_text(plain) == plain


def test_needs():
    assert needs.need(2, 1 / 3, "1.5GiB", 4) == (2, WHOLE_GPU // 3, 3 << 29, 4)
    assert needs.need(mem=1000).memory == 1000
    for wrong in ({"gpus": 1.5}, {"gpus": float("nan")}, {"mem": "4000"}, {"mem": -1}, {"cpus": 0}):
        with pytest.raises(UsageError):
            needs.need(**wrong)


@pytest.mark.parametrize(
    "before", ["# don't\n", "echo ${#HOME} a#'b' >&2;", ": $((1 << 2))\n", ": ${U:-'x'};"]
)
def test_what_precedes_a_value_does_not_undo_its_quoting(before):
    value = "x; echo '$(echo ran)\n"
    line = Template(before + "printf %s {a}", {"a": "a"}, shell=True).fill({"a": value})
    assert subprocess.check_output(["sh", "-c", line], text=True, timeout=30) == value


@pytest.mark.parametrize(
    "text",
    [
        "cat <<X\n{a}\nX",
        "cat <<X # it's\n{a}\nX",
        'echo "${U:-"{a}"}"',
        "echo $(({a}))",
        "echo $'{a}'",
        "echo 7 # {a}",
    ],
)
def test_where_nothing_can_be_quoted_only_plain_values_go(text):
    template = Template(text, {"a": "a"}, shell=True)
    line = template.fill({"a": "7"})
    assert subprocess.check_output(["bash", "-c", line], text=True, timeout=30) == "7\n"
    with pytest.raises(UsageError, match="cannot be quoted"):
        template.fill({"a": "$(echo ran)"})
