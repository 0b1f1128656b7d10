import io

import pytest

from tm import UsageError
from tm._cli.sweeps.parameters import Lines
from tm._files.commands import read_commands


def read(data):
    return list(read_commands(io.BytesIO(data.encode()), "tasks"))


def test_a_comment_is_no_command():
    data = "#!/bin/sh\n  # it's \\\na # b\n\t#\n# DISBATCH PREFIX off\n#disbatch ran this\nc\n"
    assert read(data) == ["a # b", "c"]
    assert read("echo 'a\\\n# b'\n") == ["echo 'a\\\n# b'"]


@pytest.mark.parametrize(
    "line",
    [
        "#DISBATCH PREFIX cd work ; ",
        "#DISBATCH SUFFIX &> log",
        "#DISBATCH BARRIER",
        "#DISBATCH REPEAT 5 start 1 work",
        "#DISBATCH PERENGINE START work",
        "#DISBATCH ANOTHER",
        "  #disBatch prefix cd work ;",
    ],
)
def test_a_directive_is_refused(line):
    with pytest.raises(UsageError, match=r"tasks, line 2: .*directive"):
        read(f"a\n{line}\nb\n")


def test_a_schedulers_options_are_named_once():
    with pytest.warns(UserWarning, match="line 1: #SBATCH") as warnings:
        assert read("#SBATCH -n 4\n#SBATCH -t 5\na\n") == ["a"]
    assert len(warnings) == 1


def test_a_space_after_the_backslash_does_not_cut_a_command_in_two():
    with pytest.raises(UsageError, match="line 1: remove the space"):
        read("rm -r \\ \n  old\n")
    assert read("echo a\\ \necho b # \\ \n") == ["echo a\\ ", "echo b # \\ "]


def test_the_lines_of_each_are_exact_unless_blank():
    with pytest.warns(UserWarning, match="line 3: the spaces"):
        assert list(Lines(io.BytesIO(b"#a\n \n b \n"), "stdin", False)) == [["#a"], [" b "]]
    assert list(Lines(io.BytesIO(b" \0\0"), "stdin", True)) == [[" "]]
