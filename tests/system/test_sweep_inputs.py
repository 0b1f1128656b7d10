"""Tables and command lists, from the command line to the items."""

import csv

import pytest

import tm
from tests.everyday import Shell, lines


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world, "-N", 1)


@pytest.fixture
def sweep(shell, tmp_path):
    return lambda *words, **options: shell.call("tm", "map", *words, cwd=tmp_path, **options)


def test_the_names_in_every_template_find_the_header(sweep, tmp_path):
    table = "Runs of May\nSeed, Rank, Folder\n7, first, .\n#8, second, .\n"
    flags = ["--csv", "-", "--comments", "skip"]
    shown = sweep(*flags, "--output", "{SEED}-{rank}", "true", input=table)
    assert "line 1: skipping the title 'Runs of May'" in shown.stderr
    assert [path.name for path in tmp_path.glob("*-0")] == ["7-0"]
    shown = sweep(*flags, "--dry-run", "-C", "/{folder}", "true", input=table)
    assert lines(shown) == ["(cd /. && true)"]
    refused = sweep("--csv", "-", "echo", "{seed}", input=table, status=2)
    assert "line 4" in refused.stderr and not refused.stdout


def test_a_list_is_read_before_it_runs(sweep, tmp_path):
    padding = f"# {'x' * 70_000}\n"
    (tmp_path / "tasks").write_text("# first\n: > tasks\n" + f"{padding}echo ran\n" * 40)
    assert lines(sweep("--results", "done.csv", "tasks")) == ["ran"] * 40
    with (tmp_path / "done.csv").open(newline="") as file:
        assert len(list(csv.DictReader(file))) == 41


def test_of_many_amounts_of_memory_the_one_that_cannot_fit_is_named(sweep):
    table = "tm_mem\n" + "".join(f"{n}K\n" for n in range(1, 1500)) + "900T\n1K\n"
    assert "line 1501: an item" in sweep("--csv", "-", "true", input=table, status=2).stderr


def test_results_are_a_table_of_the_same_values(sweep):
    values = ["--fast", "=1+1", "'-x'", " a ", "#1", 'b,"c"\nd', "-0.5"]
    sweep("--each", "-0", "--results", "0.csv", "true", input="\0".join(values))
    for number in (1, 2, 3):
        flags = ["--csv", f"{number - 1}.csv", "--results", f"{number}.csv"]
        shown = sweep(*flags, "printf", r"%s\0", "{item}")
        assert sorted(shown.stdout.split("\0")[:-1]) == sorted(values) and not shown.stderr


def test_comments_and_directives_in_python(shell, monkeypatch):
    for name, value in shell.world.variables.items():
        monkeypatch.setenv(name, value)
    with tm.connect(shell.id) as job:
        lines = ["# first\n", "# a script\necho a", b" #", "# a\n\n# b", tm.Command("# c")]
        results = job.map(lines, text=True)
        assert [(result.rank, result.stdout) for result in results] == [(1, "a\n")]
        directive = "#DISBATCH PREFIX cd work ; \n"
        for first in (directive, tm.Command(directive), f"# a script\n{directive}true"):
            with pytest.raises(tm.UsageError, match="directive"):
                list(job.map([first, "true"]))
