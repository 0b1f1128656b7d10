"""Values reach real shells unchanged, wherever they stand in a line, and none is ever run."""

import os
import random
import shutil
import subprocess

import pytest

from tests.support import PATIENCE
from tm._cli.sweeps.shell_lines import ShellLine
from tm._cli.sweeps.templates import FROM_LINE, Template
from tm._errors import UsageError

SEED = 1
SHELLS = [
    pytest.param(name, marks=pytest.mark.skipif(not shutil.which(name), reason="not installed"))
    for name in ("dash", "bash")
]
PIECES = [
    *" \t\n'\"\\$`(){};&|<>*?#~!=-é\udc81",
    *("$(touch RAN)", "`touch RAN`", "; touch RAN;", "\nX\n", "\nEND\n", "${HOME}", "{v}", "2"),
]
# Commands, and what each prints if V is the value. `p` prints its arguments, each with a bar.
COMMANDS = {
    "p {v} '{v}' \"{v}\" a{v}'b'{v}": "V|V|V|aVbV|",
    r'p "dir\{v}" "\\{v}" ' r"'\{v}' \\{v} a\{v} \' \"{v}": r"dir\V|\V|\V|\V|aV|'|" + '"V|',
    'x=1; p $x{v} "$x{v}" ${x}{v}': "1V|1V|1V|",
    'v={v}; p "$v"': "V|",
    "p {v}>o; cat o": "V|",
    'p "${u:-{v}}" ${u:-{v}} "${u:-"{v}"}" ${u:-\'{v}\'} "${u:-\'{v}\'}"': "V|V|V|V|'V'|",
    'x={v}.{v}; p "${x#{v}}" "${x%\'{v}\'}"': ".V|V.|",
    "p a#{v} $# ${#} # don't {v}\np {v}": "a#V|0|0|V|",
    "p $((1 << 2)) $(( (1) + 1 )){v}": "4|2V|",
    'f() { shift; p {v} "$@"; }; f 1 2; set -- a; shift; p {v} $#': "V|2|V|0|",
    "case {v} in {v}) p {v};; (*) p no;; esac": "V|",
    "p case {v} esac": "case|V|esac|",
    "(IFS=2; set -u; p {v})": "V|",
    "p \\\n{v} \\\n# '\np {v}": "V|V|",
    "cat <<X\n{v} '{v}' \"{v}\" \\{v} \\$ $(p {v})\nX\np {v}": "V 'V' \"V\" \\V $ V|\nV|",
    "cat <<'X'\n{v} $x \\{v} `a` \\\nEND\nX\np {v}": "V $x \\V `a` \\\nEND\nV|",
    'cat <<-\\X; cat <<"Y Z"; p {v}\n\t{v}\n\tX\n{v}$\nY Z\n:': "V\nV$\nV|",
    "cat <<X\nit's\nX\np {v}": "it's\nV|",
}
BASH_COMMANDS = {
    r"p $'\t{v}\'{v}'": "\tV'V|",
    "cat <<<{v}; cat <(p {v})": "V\nV|",
    '[[ {v} == {v} ]] && a=({v} "{v}") && p "${a[@]}"': "V|V|",
    "((1 << 2)); p {v}": "V|",
    'p "$((p {v}) | cat)"': "V||",
    "g() { p {v}; }; export -f g p; bash -c g": "V|",
}
PRINT = "p() { printf '%s|' \"$@\"; }\n"


def in_backticks(command):
    return 'r=`{}\necho .`; printf %s "${{r%.}}"'.format(
        command.replace("\\", "\\\\").replace("`", "\\`").replace("$", "\\$")
    )


# Ways to nest a command that leave its output as it is.
WRAPPERS = [
    lambda command: f"( {command}\n)",
    lambda command: f'r="$( {command}\necho .)"; printf %s "${{r%.}}"',
    lambda command: f'r="$(case a in a) {command}\nesac\necho .)"; printf %s "${{r%.}}"',
    lambda command: f"if true; then {command}\nfi",
    in_backticks,
]


def run(shell, script, block, folder):
    variables = dict(entry.split(b"=", 1) for entry in block.split(b"\0")[:-1])
    done = subprocess.run(
        [shell, "-c", script],
        env={b"PATH": os.environb[b"PATH"]} | variables,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=PATIENCE,
    )
    assert not (folder / "RAN").exists()
    return os.fsdecode(done.stdout + done.stderr)


def both_ways(shell, text, value, folder):
    """What the line prints, which is the same as it is run and as it is shown."""
    line, values = ShellLine(text, {"v": "v"}), {"v": value}
    printed = run(shell, *line.command(values), folder)
    assert run(shell, line.fill(values), b"", folder) == printed, (text, value)
    return printed


@pytest.mark.parametrize("shell", SHELLS)
def test_a_value_arrives_as_it_is(shell, tmp_path):
    chance = random.Random(SEED)
    for command, expected in (COMMANDS | (BASH_COMMANDS if shell == "bash" else {})).items():
        for depth in (0, 0, 1, 1, 2, 3):
            text = command
            for wrap in chance.choices(WRAPPERS, k=depth):
                text = wrap(text)
            value = "".join(chance.choices(PIECES, k=chance.choice((0, 1, 1, 3, 8))))
            printed = both_ways(shell, PRINT + text, value, tmp_path)
            assert printed == expected.replace("V", value), (text, value)


@pytest.mark.parametrize("shell", SHELLS)
def test_no_line_however_garbled_runs_a_value(shell, tmp_path):
    chance = random.Random(SEED)
    marks = [*"'\"`\\()#\n ", "$(", "${u:-", "}", "$((", "))", "$'", "<<X\n", "\nX\n", "{v}", "{v}"]
    value = "a $(touch RAN) `touch RAN` '\"; touch RAN; \"'\nX\ntouch RAN\n"
    for _ in range(100):
        line = ShellLine("echo " + "".join(chance.choices(marks, k=8)), {"v": "v"})
        run(shell, *line.command({"v": value}), tmp_path)


@pytest.mark.parametrize("shell", SHELLS)
def test_numbers(shell, tmp_path):
    text = 'echo {v}>o; cat o; echo $(({v} * {v})) "$((1 + {v}))" >&{v}'
    assert both_ways(shell, text, "1", tmp_path) == "1\n1 2\n"


def test_numbers_in_bash(tmp_path):
    text = "a=(x y z); (( {v} > 1 )) && echo {1..{v}} {{v}..6..{v}} ${a[{v}]} ${a[@]:{v}}"
    assert both_ways("bash", text, "2", tmp_path) == "1 2 2 4 6 z z\n"


@pytest.mark.parametrize("value", ["$(touch RAN)", "a[<(touch RAN)]", "1)); touch RAN; ((1"])
def test_arithmetic_runs_no_value(value, tmp_path):
    for text in ("(( {v} > 1 ))", "echo $(({v}))", "v={v}; ((v))", "[[ {v} -gt 1 ]]"):
        run("bash", *ShellLine(text, {"v": "v"}).command({"v": value}), tmp_path)


@pytest.mark.parametrize(
    ("text", "a", "b", "cause"),
    [
        ("(( {a} > 1 ))", "x[$(touch RAN)]", "", "arithmetic"),
        ("v={a}; ((v))", "x[1+`touch RAN`]", "", "arithmetic"),
        ("let x[{a}]", "$(touch RAN)", "", "arithmetic"),
        ("let {a}{b}", "x[", "$(touch RAN)]", "arithmetic"),
        ("echo {1..{a}}", "2,3", "", "whole numbers"),
        ("ssh h <<'X'\necho {a}\nX", "; touch RAN", "", "another shell"),
        ("cat <<X | /bin/sh\necho {a}\nX", "; touch RAN", "", "another shell"),
        ("cat <<{a}\nx", "x", "", "ends a here-document"),
        ("(" * 2000, "", "", "too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_what_a_variable_cannot_make_safe_is_refused(text, a, b, cause):
    with pytest.raises(UsageError, match=cause):
        ShellLine(text, {"a": "a", "b": "b"}).command({"a": a, "b": b})


def test_brackets_and_dollars_that_bash_never_joins_pass(tmp_path):
    assert both_ways("bash", "[ {v} ] && echo {v} x[1]", "$(a) [1]", tmp_path) == "$(a) [1] x[1]\n"


@pytest.mark.parametrize(
    ("text", "value", "shown"),
    [
        ("echo {v} '{v}' \"{v}\"", "a $b", "echo 'a $b' 'a $b' \"a \\$b\""),
        ("echo {v} $(({v})) # {v}", "7", "echo 7 $((7)) # 7"),
        ("echo {v}>o", "2", "echo '2'>o"),
        ("{v}{b} {{v}} ${v} {} {1..3}", "x", "x{b} {x} ${v} {} {1..3}"),
    ],
)
def test_a_line_is_shown_with_its_values(text, value, shown):
    assert ShellLine(text, {"v": "v"}).fill({"v": value}) == shown


def test_a_value_is_not_searched_for_braces():
    assert Template("{a}{b}", {"a": "a", "b": "b"}).fill({"a": "{b}", "b": "1"}) == "{b}1"


@pytest.mark.skipif(not shutil.which("parallel"), reason="needs GNU parallel")
def test_parts_of_a_line_are_those_of_gnu_parallel(tmp_path):
    chance = random.Random(1)
    paths = ["".join(chance.choices("ab../// é", k=chance.randint(1, 7))) for _ in range(40)]
    shown = subprocess.check_output(
        ["parallel", "--plain", "-k", "printf '%s|'", *FROM_LINE],
        input="\n".join(paths),
        env=os.environ | {"HOME": str(tmp_path), "PARALLEL_SHELL": "/bin/sh"},
        text=True,
        timeout=PATIENCE,
    )
    ours = [make(path, n) for n, path in enumerate(paths, 1) for make in FROM_LINE.values()]
    assert ours == shown.split("|")[:-1]
