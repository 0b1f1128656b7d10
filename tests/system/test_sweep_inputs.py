"""Tables and command lists, from the command line to the items."""

import csv

import pytest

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
