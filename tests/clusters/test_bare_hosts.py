"""ssh hosts that have nothing installed, odd file systems or shells, and closed ports."""

import hashlib
import json
import random
import subprocess

import pytest

from tests.clusters.ssh_bed import HOME, PORT
from tests.clusters.suite import LeavesNothing, sorted_lines
from tests.clusters.test_partition import finish_counting, start_counting
from tm._native import sister

CACHE = f"{HOME}/.cache"
WHERE_IT_RUNS = ("sh", "-c", "readlink /proc/$PPID/exe")
ELSEWHERE = ("/var/tmp", "/dev/shm")


@pytest.fixture(scope="module")
def bed(ssh_bed):
    return ssh_bed


@pytest.fixture(autouse=True)
def fresh_hosts(bed):
    bed.forget_sisters()
    yield
    bed.forget_sisters()


def run_on(bed, hosts, *arguments, **options):
    return bed.tm("run", "-w", hosts, *bed.rsh(), *arguments, **options)


def kept_at(bed, host="h1"):
    return run_on(bed, host, *WHERE_IT_RUNS).stdout.strip()


def only_line(result):
    (line,) = result.stderr.splitlines()
    return line


def remote_shell(bed, script):
    """Options for an --rsh that is this script. `login` is the real thing."""
    login = 'login() { ssh -F /run/bed/ssh_config "$@"; }'
    return ["--rsh", bed.write_script("rsh", f"{login}\n{script}")]


def read_only(folder):
    return f"mount --bind {folder} {folder}; mount -o remount,bind,ro {folder}"


def no_exec(folder):
    return f"mount --rbind {folder} {folder}; mount -o remount,bind,noexec {folder}"


class TestNothingInstalled(LeavesNothing):
    def test_every_command_works_without_python(self, bed):
        (bed.folder / "gift").write_text("given\n")
        with bed.without_python("h1"), bed.without_python("h2"):
            assert bed.ssh("h1", "python3 -V || tm-sister version", status=None).returncode > 100
            assert sorted_lines(run_on(bed, "h1,h2", "hostname")) == ["h1", "h2"]
            bed.tm("copy", *bed.where(2), "gift", f"{HOME}/gift")
            assert bed.tm("map", *bed.where(2), input="cat gift\n").stdout == "given\n"
            job = bed.tm("submit", *bed.where(2), "sleep", "600").stdout.strip()
            bed.until(lambda: len(bed.processes(job)) == 2)
            assert bed.tm("attach", job, "-w", "h2", "--", "cat", "gift").stdout == "given\n"

    def test_the_sister_is_private_and_sent_once_over_one_login(self, bed):
        counting = remote_shell(bed, 'echo >>logins-sending; tee sent | login "$@"')
        sizes = []
        for _ in range(2):
            path = bed.tm("run", "-w", "h1", *counting, *WHERE_IT_RUNS).stdout.strip()
            sizes.append((bed.folder / "sent").stat().st_size)
        with open(sister.PATH, "rb") as file:
            program = file.read()
        assert sizes[0] > len(program) > 100 * sizes[1]
        assert (bed.folder / "logins-sending").read_text() == "\n\n"
        checksum = bed.run("cksum", sister.PATH).stdout.split()[0]
        assert path == f"{CACHE}/tm-sister-{bed.sandbox.uid}-{checksum}/tm-sister"
        modes = bed.ssh("h1", f"stat -c %a {CACHE}/tm-* {CACHE}/tm-*/*").stdout
        assert modes.endswith("700\n700\n")

    def test_runs_at_once_share_one_copy(self, bed):
        runs = [bed.popen("tm", "run", *bed.where(1), "hostname") for _ in range(4)]
        assert [run.communicate(timeout=bed.patience) for run in runs] == [("h1\n", "")] * 4
        assert len(bed.inside("h1", f"find {CACHE} -type f").split()) == 1

    def test_a_transfer_that_is_cut_off_leaves_nothing(self, bed):
        cutting = remote_shell(bed, 'stdbuf -o0 head -c 1000000 | login "$@"')
        result = bed.tm("run", "-w", "h1", *cutting, "true", status=255)
        assert "did not arrive whole" in only_line(result)
        assert bed.inside("h1", f"find {CACHE} -type f") == ""
        assert kept_at(bed).startswith(CACHE)

    @pytest.mark.parametrize(
        "damage", ["truncate -s 99999 $f", "echo 'touch oops' >$f", "chmod 600 $f"]
    )
    def test_a_damaged_copy_is_replaced(self, bed, damage):
        path = kept_at(bed)
        bed.ssh("h1", f"f={path}; {damage}")
        assert kept_at(bed) == path
        bed.ssh("h1", "test ! -e oops")

    def test_another_version_is_left_alone(self, bed):
        other = f"{CACHE}/tm-sister-{bed.sandbox.uid}-123456789"
        bed.ssh(
            "h1", f"mkdir -p -m 700 {CACHE} {other}; install -m 700 /bin/false {other}/tm-sister"
        )
        assert not kept_at(bed).startswith(other)
        bed.ssh("h1", f"cmp /bin/false {other}/tm-sister")

    @pytest.mark.parametrize(
        "change",
        [
            "chmod 777 $d",
            "chmod 770 $d",
            "chmod 755 $d; chown 1 $d",
            "mv $d $d.real; ln -s $d.real $d",
            "chmod 777 $d/..",
            "chmod 755 $d/..; chown 1 $d/..",
        ],
    )
    def test_a_folder_that_another_user_could_change_is_not_used(self, bed, change):
        bed.inside("h1", f"d=$(dirname {kept_at(bed)}); {change}")
        assert kept_at(bed).startswith("/tmp/tm-sister-")

    def test_nor_is_one_below_such_a_folder(self, bed):
        kept_at(bed)
        with bed.altered("h1", f"chmod 777 {HOME}", f"chmod 755 {HOME}"):
            assert kept_at(bed).startswith("/tmp/tm-sister-")

    @pytest.mark.parametrize(
        ("mount", "folder"),
        [
            (read_only(HOME), HOME),
            (no_exec(HOME), HOME),
            (f"mount -t tmpfs -o size=1m,mode=700,uid=65534 full {HOME}", HOME),
        ],
        ids=["read-only", "noexec", "full"],
    )
    def test_a_home_that_cannot_hold_it(self, bed, mount, folder):
        with bed.altered("h1", mount, f"umount -l {folder}"):
            assert kept_at(bed).startswith("/tmp/tm-sister-")
            assert bed.inside("h1", f"find {HOME} -name 'tm-sister*'") == ""

    def test_no_home_and_a_tmp_that_forbids_programs(self, bed):
        with (
            bed.account("h1", home="/missing"),
            bed.altered("h1", no_exec("/tmp"), "umount -l /tmp"),
        ):
            assert kept_at(bed).startswith("/var/tmp/tm-sister-")

    def test_nowhere_to_execute_is_one_line_with_the_remedy(self, bed):
        mounts = "; ".join([no_exec("/tmp"), read_only(HOME), *map(no_exec, ELSEWHERE)])
        with bed.altered("h1", mounts, f"umount -l /tmp {' '.join(ELSEWHERE)}"):
            line = only_line(run_on(bed, "h1", "true", status=255))
            assert all(words in line for words in ("h1", "/tmp forbids programs", "--sister"))
            assert run_on(bed, "h1", "--sister", sister.PATH, "hostname").stdout == "h1\n"

    def test_another_architecture_is_one_line_with_the_remedy(self, bed):
        with bed.program("h2", "/usr/bin/uname", "echo Linux riscv64"):
            result = run_on(bed, "h1,h2", "hostname", status=255)
        assert result.stdout == "h1\n"
        (line,) = (line for line in result.stderr.splitlines() if "riscv64" in line)
        assert "h2" in line and "--sister" in line

    def test_a_garbled_request_is_one_line(self, bed):
        garbling = remote_shell(bed, 'login "$@" | sed -u "s/@tm-wanted@.*/&_noise/"')
        result = bed.tm("run", "-w", "h1", *garbling, "true", status=255)
        assert "garbled" in only_line(result)

    @pytest.mark.parametrize("shell", ["bsd-csh", "tcsh", "fish", "zsh", "dash"])
    def test_login_shells(self, bed, shell):
        with bed.account("h1", shell=f"/usr/bin/{shell}"):
            for transport in ("auto", "ssh"):  # The second finds it there.
                assert run_on(bed, "h1", "--transport", transport, "hostname").stdout == "h1\n"

    def test_a_login_that_prints_its_command(self, bed):
        loud = remote_shell(bed, 'printf "%s\\n" "$2"; exec ssh -v -F /run/bed/ssh_config "$@"')
        for _ in range(2):
            assert bed.tm("run", "-w", "h1", *loud, "hostname").stdout == "h1\n"

    def test_a_host_whose_tools_are_busybox(self, bed):
        tools = "/usr/bin/dash $(cd /usr/bin; realpath ls head id uname mkdir ln find)"
        mounts = f"for tool in {tools}; do mount --bind /usr/bin/busybox $tool; done"
        with bed.altered("h1", mounts, f"umount -l {tools}"):
            assert kept_at(bed) == kept_at(bed)
        assert kept_at(bed).startswith(CACHE)


class TestClosedPorts(LeavesNothing):
    @pytest.fixture(autouse=True)
    def only_sshd_is_open(self, bed):
        rule = f"ct state established accept; meta l4proto tcp tcp dport != {PORT} drop"
        with bed.firewall("h1", rule), bed.firewall("h2", rule), bed.firewall("h3", rule):
            yield

    def test_logins_carry_the_links(self, bed):
        data = random.Random(3).randbytes(2 << 20)
        result = bed.tm("run", *bed.where(3), "sha256sum", input=data, text=False)
        assert result.stdout.decode() == f"{hashlib.sha256(data).hexdigest()}  -\n" * 3

    def test_among_hosts_that_are_open(self, bed):
        result = bed.tm("run", *bed.where(5), "--fanout", "2", "hostname")
        assert sorted_lines(result) == list(bed.hosts)

    def test_through_a_jump_host(self, bed):
        with bed.up("-w", "h1,h2", *bed.rsh("-J h5 -o HostName=%h")) as job:
            assert sorted_lines(bed.tm("run", "--job", job, "hostname")) == ["h1", "h2"]

    @pytest.mark.parametrize("rsh", ["ssh", "other"])
    def test_a_broken_login_is_made_again_with_output_whole(self, bed, rsh):
        # The second cannot forward ports, like an sshd that forbids it.
        other = remote_shell(bed, 'test $# = 2 && exec ssh -F /run/bed/ssh_config "$@"')
        with bed.up("-w", "h1,h2,h3", *(bed.rsh() if rsh == "ssh" else other)) as job:
            process = start_counting(bed, job)
            for _ in range(2):
                (login,) = bed.until(lambda: bed.logins_to("h2"))
                login.kill()
                assert len(bed.tm("run", "--job", job, "hostname").stdout.split()) == 3
            finish_counting(bed, job, process, ["h1", "h2", "h3"])
            assert process.returncode == 0

    def test_tcp_alone_does_not_get_through(self, bed):
        options = ("--transport", "tcp", "--host-timeout", "3")
        result = run_on(bed, "h4,h1", *options, "hostname", status=255)
        assert result.stdout == "h4\n"
        assert "h1" in result.stderr


class TestOptions(LeavesNothing):
    def test_sisters_listen_in_the_range_of_ports(self, bed):
        where = ("-w", "h1,h2", *bed.rsh(), "--ports", "7000-7001", "--transport", "tcp")
        with bed.up(*where), bed.up(*where):
            listening = bed.as_root("ip", "netns", "exec", "h2", "ss", "-Htln").split()
            assert {"7000", "7001"} <= {word.rpartition(":")[2] for word in listening}
            assert "already in use" in only_line(bed.tm("up", *where, status=255))

    def test_ssh_as_the_transport_makes_no_other_connection(self, bed):
        with bed.up(*bed.where(3), "--fanout", "2", "--transport", "ssh") as job:
            assert len(bed.tm("run", "--job", job, "hostname").stdout.split()) == 3
            for host in ("h1", "h2", "h3"):
                connections = ["ip", "netns", "exec", host, "ss", "-Htn", "state", "established"]
                (connection,) = bed.as_root(*connections).splitlines()
                assert f":{PORT} " in connection
            result = bed.tm("run", "--job", job, "--torch", "printenv", "MASTER_ADDR")
            assert result.stdout in ("10.1.0.1\n" * 3, "10.2.0.1\n" * 3)

    def test_hanging_logins_hold_up_no_other_host(self, bed):
        # More of them than start at once, and all ahead of the good one.
        rsh = remote_shell(bed, 'test $1 = h1 || exec sleep 600; login "$@"')
        argv = ["tm", "run", "-w", "hanging[1-70],h1", *rsh, "--connect-timeout", "600", "true"]
        client = 'echo $$; exec "$@"'
        with bed.popen("sh", "-c", client, "-", *argv, stderr=subprocess.DEVNULL) as process:
            pid = process.stdout.readline().strip()
            bed.until(lambda: "tm-sister" in bed.running_on("h1"))
            bed.run("sh", "-c", 'kill -INT "$1"', "-", pid)
            assert process.wait(bed.patience) == 130

    def test_a_hanging_host_is_named_with_the_limit(self, bed):
        with bed.cut_off("h1"):
            result = run_on(
                bed, "h1,h2", "--connect-timeout", "4", "--json", "hostname", status=255
            )
        outputs = [json.loads(line)["stdout"] for line in result.stdout.splitlines()]
        assert "h2\n" in outputs
        assert all(words in result.stderr for words in ("h1", "in 4 s", "--connect-timeout"))
