import pytest

from tests.everyday import STAY, Shell, all_gone, lines, started

WHERE = ["sh", "-c", "echo $PBS_NODENUM$PBS_VNODENUM"]


@pytest.fixture(scope="module")
def shell(shared_world):
    return Shell(shared_world, "--cluster", "local", "-w", "a.example:2,b.example,c:2")


@pytest.mark.parametrize(
    ("flags", "places"),
    [
        ("", "00 01 12 23 24"),
        ("-c 2", "00 01"),
        ("-c 7 --", "00 00 01 01 12 23 24"),
        ("-c 0", ""),
        ("-n 3", "23"),
        ("-n 7", "12"),
        ("-u", "00 12 23"),
        ("-u -c 4", "00 00 12 23"),
        ("-h b.example", "12"),
        ("-h b", "12"),
        ("-h c.example", "23"),
    ],
)
def test_placement(shell, flags, places):
    assert lines(shell.call("pbs_dsh", *flags.split(), *WHERE)) == places.split()


def test_one_at_a_time(shell, tmp_path):
    script = "mkdir lock && echo $PBS_VNODENUM && sleep 0.01 && rmdir lock"
    result = shell.call("pbs_dsh", "-s", "sh", "-c", script, cwd=tmp_path)
    assert result.stdout.split() == list("01234")


@pytest.mark.parametrize("flags", [[], ["-s"]])
def test_failures_are_summarised_once(shell, flags):
    script = "test $PBS_VNODENUM -lt 3 || exit 4"
    result = shell.call("pbs_dsh", *flags, "sh", "-c", script, status=4)
    assert result.stderr == "pbs_dsh: ranks 3-4 on c: exited with status 4\n"


@pytest.mark.parametrize("flags", [[], ["-s"], ["-o"]])
def test_a_missing_program(shell, flags):
    [message] = shell.call("pbs_dsh", *flags, "/missing", status=127).stderr.splitlines()
    assert "cannot run /missing" in message


def test_verbose_tells_how_each_copy_ended(shell):
    result = shell.call("pbs_dsh", "-v", "-c", 2, "sh", "-c", "exit $PBS_VNODENUM", status=1)
    assert result.stdout == "" and "starting on slot 1 (a.example)" in result.stderr
    for slot in (0, 1):
        assert f"slot {slot} (a.example): exited with status {slot}" in result.stderr


def test_the_programs_own_flags(shell):
    assert shell.call("pbs_dsh", "-u", "echo", "-n", 1).stdout == "111"


def test_the_list_of_a_loop_is_left_alone(shell):
    loop = 'while read -r slot; do pbs_dsh -n $slot sh -c "cat; printenv TM_SLOT"; done'
    assert shell.call("sh", "-c", loop, input="4\n2\n0\n").stdout == "4\n2\n0\n"


def test_not_waiting(shell, tmp_path):
    shell.call("pbs_dsh", "-o", "-u", "sh", "-c", STAY, tmp_path)
    assert not any(all_gone([pid]) for pid in started(tmp_path, 3))


def test_without_a_job(world):
    assert world.run("pbs_dsh", *WHERE).stdout == "00\n"
    assert "tm up" in world.run("pbs_dsh", "-o", "true", status=2).stderr


@pytest.mark.parametrize(
    "words", ["", "-c 1 -n 1 true", "-c -1 true", "-n x true", "-h z true", "-h 10.0.0.1 true"]
)
def test_wrong_usage(shell, words):
    [message] = shell.call("pbs_dsh", *words.split(), status=2).stderr.splitlines()
    assert message.startswith("pbs_dsh: ")
