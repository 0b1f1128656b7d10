"""What becomes of the braces in a sweep's command."""

import json

import pytest

from tests.everyday import Shell, lines
from tests.support import until


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world)


@pytest.fixture
def sweep(shell, tmp_path):
    return lambda *words, **options: shell.call("tm", "map", *words, cwd=tmp_path, **options)


@pytest.mark.parametrize("more", [[], ["--tasks-per-item", 1]], ids=["one rank", "team"])
def test_a_value_is_not_run_and_is_shown_in_its_place(shell, tmp_path, more):
    line = 'echo "dir\\{}" >out; echo {#}>>out; until test -e go; do sleep 0.01; done'
    (tmp_path / "values").write_text("$(touch RAN)\n")
    words = ["map", "--each", "--joblog", "log", *more, "--shell", line]
    with (tmp_path / "values").open() as values:
        shown = shell.call("tm", "map", "--dry-run", *words[1:], stdin=values).stdout.strip()
        values.seek(0)
        with shell.world.popen(
            "tm", *words, stdin=values, cwd=tmp_path, env={"TM_JOBID": shell.id}
        ) as client:
            try:
                until((tmp_path / "out").exists)
                processes = json.loads(shell.call("tm", "ps", shell.id, "--json").stdout)
            finally:
                (tmp_path / "go").touch()
    assert client.returncode == 0 and not (tmp_path / "RAN").exists()
    assert (tmp_path / "out").read_text() == "dir\\$(touch RAN)\n1\n"
    assert shown.startswith('echo "dir\\\\\\$(touch RAN)" >out; ')
    assert f"bash --norc -c {shown}" in [each["command"] for each in processes]
    assert json.loads((tmp_path / "log").read_text())["command"] == shown
    assert shell.world.record(shell.id)["tasks"][-1]["argv"] == ["/bin/sh", "-c", shown]


def test_an_inner_sweep_leaves_the_outer_ones_values_alone(sweep):
    line = "f() { echo {a} $1; }; export -f f; tm map --each --bash -- f <<<inner"
    assert sweep("--param", "a=outer", "--shell", line).stdout == "outer inner\n"


def test_a_long_value(sweep):
    assert lines(sweep("--each", "--shell", "echo {} {} | wc -c", input="'" * 100_000)) == [
        "200002"
    ]


def test_a_value_that_bash_would_evaluate_is_refused_before_any_item_starts(sweep, tmp_path):
    (tmp_path / "runs.csv").write_text("n\n2\na[$(touch RAN)]\n")
    refused = sweep("--csv", "runs.csv", "--bash", "touch ran; (( {n} > 1 ))", status=2)
    assert "a[$(touch RAN)]" in refused.stderr
    sweep("--each", "--shell", "(( {} > 1 ))", input="a[$(touch RAN)]", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["runs.csv"]
    assert "a[$(touch RAN)]" in lines(sweep("--csv", "runs.csv", "echo", "{n}"))


def test_parts_of_a_line(sweep, tmp_path):
    flags = ["--each", "--joblog", "log", "--output", "{//}/{/.}.out"]
    for _ in range(2):
        sweep(*flags, "--", "echo", "{#}", "{.}", "{/}", "${#}", input="a/b c.txt\nd\n")
    assert (tmp_path / "a/b c.out").read_text() == "1 a/b c b c.txt ${#}\n"
    assert (tmp_path / "d.out").read_text() == "2 d d ${#}\n"
    first = (tmp_path / "log").read_text().splitlines()[0]
    assert json.loads(first)["parameters"] == {"item": "a/b c.txt"}
    sweep("--each", "--output", "{//}/all", "echo", input="a/1\na/2\n")
    assert sorted((tmp_path / "a/all").read_text().split()) == ["a/1", "a/2"]
    assert lines(sweep("--each", "--shell", "echo {/.} ${#}", input="x/$a.b")) == ["$a 0"]


def test_a_word_in_braces_must_name_a_parameter(sweep, tmp_path):
    for words in (["echo", "{sede}"], ["--shell", "echo {seed} {sede}"], ["-C", "{sede}", "pwd"]):
        [message] = sweep("--param", "seed=1", *words, status=2).stderr.splitlines()
        assert "{sede}" in message and "{seed}" in message and "--keep-braces" in message
    (tmp_path / "runs.csv").write_text("Seed\n1\n")
    kept = sweep("--csv", "runs.csv", "--keep-braces", "--shell", "echo {seed} | awk '{print}'")
    assert (kept.stdout, kept.stderr) == ("1\n", "")
    others = ["${x}", "{a,b}", "{print $1}", "{3}", "{}", "{.}"]
    assert sweep("--param", "n=1", "echo", "{n}", *others).stdout == f"1 {' '.join(others)}\n"
    assert sweep(input="echo {word}").stdout == "{word}\n"


def test_a_near_miss_of_a_column_is_refused(sweep, tmp_path):
    (tmp_path / "runs.csv").write_text("Read 1,sample.id,16S,name\na,b,c,d\n")
    flags = ["--csv", "runs.csv", "--dry-run", "--", "echo", "{name}"]
    for braces in ("{Read 2}", "{sample.idd}", "{18S}", "{ name }"):
        assert braces in sweep(*flags, braces, status=2).stderr
    others = "{print name}{name,x}{16}{1..16}"
    assert sweep(*flags, others).stdout == f"echo d '{others}'\n"


def test_a_value_is_not_run_as_the_words_of_a_declared_array(sweep, tmp_path):
    for line in ("declare -a a={}", 'f() { local -a n=1 a="{}"; }; f'):
        refused = sweep("--each", "--shell", line, input="($(touch RAN))", status=2)
        assert "array" in refused.stderr
    safe = sweep("--each", "--shell", 'declare -a a; a={}; echo "$a"', input="($(touch RAN))")
    assert safe.stdout == "($(touch RAN))\n" and not (tmp_path / "RAN").exists()
