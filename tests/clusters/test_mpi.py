"""Real programs of five MPIs, on hosts with networks of their own."""

import sys
from pathlib import Path

import pytest

from tests import faults
from tests.clusters.bed import require
from tests.clusters.mpis import MPIS
from tests.clusters.ssh_bed import FABRIC
from tests.support import until

SOURCE = Path(__file__).with_name("allreduce.c")
HOSTS = ["h1", "h2", "h3", "h4"]
# Each library is told which of the hosts' networks to use, as it would be on a real cluster.
# Over UCX's TCP transport MPICH hangs in MPI_Finalize, under its own launcher too. The hosts share
# a kernel, so its messages can go through System V memory; PMI still crosses the network.
UCX_TRANSPORT = ["-e", "UCX_TLS=sysv,self"]
NETWORK = [
    *UCX_TRANSPORT,
    *("-e", "FI_PROVIDER=tcp", "-e", "FI_TCP_IFACE=eth1"),
    *("-e", "OMPI_MCA_pml=ob1", "-e", f"OMPI_MCA_btl_tcp_if_include={FABRIC}"),
    *("-e", "OMPI_MCA_btl=^ofi,openib,uct"),
]
IN_PYTHON = """
import os
from mpi4py import MPI
world = MPI.COMM_WORLD
here, total = world.Split_type(MPI.COMM_TYPE_SHARED).size, world.allreduce(world.rank)
print(f"rank {world.rank}, one of {here} on {os.uname().nodename}: sum {total}")
"""
each_mpi = pytest.mark.parametrize("mpi", MPIS)
each_open_mpi = pytest.mark.parametrize("mpi", ["debian-openmpi", "openmpi"])


@pytest.fixture(scope="module")
def bed(ssh_bed):
    return ssh_bed


@pytest.fixture(scope="module")
def job(bed):
    require("mpicc.mpich", "mpiexec.hydra", "mpicc.openmpi", "mpirun.openmpi")
    with bed.up(*bed.where(4), "--slots", "4", "--fanout", "2") as job:
        for name, mpi in MPIS.items():
            mpi.compile(SOURCE, bed.folder / name)
        bed.tm("copy", "--job", job, *MPIS, "/tmp/home/")
        yield job
    bed.assert_clean()


def expected(per_host, hosts=HOSTS):
    size = per_host * len(hosts)
    return sorted(
        f"rank {rank}, one of {per_host} on {hosts[rank // per_host]}: sum {sum(range(size))}"
        for rank in range(size)
    )


def results(stdout):
    return sorted(line for line in stdout.splitlines() if line.startswith("rank"))


def launch(job, *words):
    return ["tm", "run", "--job", job, "--mpi", "-t", "50", *NETWORK, *words]


def small(job, *words):
    """Two ranks on each of two hosts."""
    return launch(job, "-N", "2", "--slots", "2", *words)


def on_first_host(job):
    return ["run", "--job", job, "-n", "1", "-t", "50", *UCX_TRANSPORT]


@each_mpi
def test_eight_ranks_on_four_hosts_are_one_world(bed, job, mpi):
    result = bed.run(*launch(job, "--slots", "2", f"./{mpi}"))
    assert results(result.stdout) == expected(per_host=2)
    assert "tm:" not in result.stderr


@each_mpi
@pytest.mark.parametrize("lines", ["h1 h2 h1 h2", "h2 h1 h1 h3 h2"])
def test_ranks_are_in_hydras_order_and_know_their_neighbours(bed, job, mpi, lines):
    (bed.folder / "hosts").write_text(lines.replace(" ", "\n"))
    # hydra dies of SIGPIPE if rank 0 has gone before its stdin ends.
    show = "echo $PMI_RANK $MPIR_CVAR_CH3_INTERFACE_HOSTNAME; [ $PMI_RANK != 0 ] || cat"
    hydras = bed.run("mpiexec.hydra", "-launcher", "fork", "-f", "hosts", "sh", "-c", show).stdout
    hosts = [line.split()[1] for line in sorted(hydras.splitlines())]
    assert results(bed.run(*launch(job, "--hostfile", "hosts", f"./{mpi}")).stdout) == [
        f"rank {rank}, one of {hosts.count(host)} on {host}: sum {sum(range(len(hosts)))}"
        for rank, host in enumerate(hosts)
    ]


@each_mpi
def test_so_they_are_from_mpi4py(bed, job, mpi):
    variables = [f"--env={each}" for each in MPIS[mpi].variables]
    result = bed.run(*small(job, *variables, MPIS[mpi].python, "-c", IN_PYTHON))
    assert results(result.stdout) == expected(2, HOSTS[:2])


@each_mpi
def test_it_carries_on_after_suspend_and_resume(bed, job, mpi):
    with bed.popen(*small(job, f"./{mpi}", "until", f"resumed-{mpi}")) as process:
        assert process.stdout.readline() == "looping\n"
        bed.tm("suspend", job)
        assert [entry["state"] for entry in bed.processes(job)] == ["T"] * 4
        bed.tm("resume", job)
        bed.ssh("h1", f"touch resumed-{mpi}")
        stdout, stderr = process.communicate(timeout=bed.patience)
    assert process.returncode == 0, stderr
    assert results(stdout) == expected(2, HOSTS[:2])


@each_mpi
def test_mpi_abort_ends_the_launch_with_its_code(bed, job, mpi):
    result = bed.run(*small(job, f"./{mpi}", "abort", "42"), status=42)
    assert "rank 3 on h2 ended the launch with status 42: MPI_Abort" in result.stderr
    assert results(result.stdout) == bed.processes(job) == []


@each_mpi
def test_a_crash_ends_the_launch(bed, job, mpi):
    result = bed.run(*small(job, f"./{mpi}", "raise", "9"), status=None)
    assert result.returncode and "rank 3 on h2: killed by SIGKILL" in result.stderr
    assert results(result.stdout) == bed.processes(job) == []


@each_mpi
def test_two_items_of_a_sweep_are_worlds_of_their_own(bed, job, mpi):
    """Both run until we have seen them do so together."""
    where = ["--job", job, "-N", "3", "--slots", "2", "--tasks-per-item", "3", "-t", "50"]
    command = ["--param", "item=1,2", "--", f"./{mpi}", "until", f"both-{mpi}"]
    with bed.popen("tm", "map", *where, "--mpi", *NETWORK, *command) as process:
        bed.until(lambda: len(bed.processes(job)) == 6)
        bed.tm("run", "--job", job, "--per-host", "touch", f"both-{mpi}")
        stdout, stderr = process.communicate(timeout=bed.patience)
    assert process.returncode == 0, stderr
    assert [line.rpartition(": ")[2] for line in results(stdout)] == ["sum 3"] * 6


@each_open_mpi
def test_a_rank_that_leaves_early_is_named(bed, job, mpi):
    result = bed.run(*small(job, f"./{mpi}", "exit", "0"), status=1)
    assert "rank 3 on h2 ended the launch with status 1: it exited without MPI_F" in result.stderr
    result = bed.run(*small(job, "--shell", f"test $TM_RANK = 1 || exec ./{mpi}"), status=1)
    assert "rank 1 on h1 ended the launch with status 1: it exited without MPI_I" in result.stderr


@each_open_mpi
def test_ranks_that_run_alone_are_reported(bed, job, mpi):
    command = launch(job, "-N", "2", "--per-host", "--mpi-protocol", "pmi1", f"./{mpi}")
    result = bed.run(*command)
    assert [line[-5:] for line in results(result.stdout)] == ["sum 0"] * 2
    assert "no rank joined an MPI world" in result.stderr


def test_one_libpmix_serves_the_ranks_of_another(bed, job):
    chosen = {"TM_PMIX_LIBRARY": "libpmix.so.2"}
    result = bed.run(*small(job, "--mpi-protocol", "pmix", "./openmpi"), env=chosen)
    assert results(result.stdout) == expected(2, HOSTS[:2])


def test_a_missing_libpmix_troubles_only_programs_that_need_it(bed, job):
    missing = {"TM_PMIX_LIBRARY": "/nowhere/libpmix.so"}
    result = bed.run(*small(job, "./openmpi"), env=missing, status=255)
    assert "it needs PMIx, but TM_PMIX_LIBRARY cannot be loaded: /nowhere/" in result.stderr
    assert results(result.stdout) == []
    assert results(bed.run(*small(job, "./mpich"), env=missing).stdout) == expected(2, HOSTS[:2])


def test_a_host_without_libpmix_says_what_to_do(bed, job):
    """As for an Open MPI that has its PMIx linked in."""
    knock = 'exec 5<>"/dev/tcp/127.0.0.1/${PMIX_SERVER_URI4##*:}"; read <&5'
    library = '"$(realpath /usr/lib/*/libpmix.so.2)"'
    with bed.altered("h1", f"mount --bind /dev/null {library}", f"umount {library}"):
        result = bed.run(*launch(job, "-n", "1", "bash", "-c", knock), status=255)
    assert "no libpmix was found" in result.stderr and "TM_PMIX_LIBRARY" in result.stderr


def test_open_mpi_goes_on_through_a_takeover_and_starts_again(world, tmp_path):
    """On `local`, whose hosts have one machine's shared memory."""
    MPIS["debian-openmpi"].compile(SOURCE, program := tmp_path / "allreduce")
    script = f"""
        test $TM_RESTART_COUNT = 0 && exec {program} raise 9
        if [ $TM_RANK = 3 ]; then touch waiting; until [ -e go ]; do sleep 0.02; done; fi
        exec {program}
    """
    options = ["-N", 2, "--slots", 2, "--mpi", "--max-restarts", 1, "-C", tmp_path, "--shell"]
    job = world.tm(
        "submit", *options, "-e", "OMPI_MCA_btl_tcp_if_include=lo", script
    ).stdout.strip()
    until((tmp_path / "waiting").exists)
    faults.replace_mother(world, job)
    (tmp_path / "go").touch()
    world.tm("wait", job)
    assert [line[-5:] for line in results(world.tm("logs", job).stdout)] == ["sum 6"] * 4


def test_hydra_starts_its_proxies_through_tm_rsh(bed, job):
    launcher = '-launcher rsh -launcher-exec "$(command -v tm_rsh)"'
    script = f'mpiexec.hydra {launcher} -f "$TM_NODEFILE" ./debian-mpich'
    result = bed.tm(*on_first_host(job), "--shell", script)
    assert results(result.stdout) == expected(per_host=4)


def test_open_mpi_starts_its_daemons_through_tm_rsh(bed, job):
    settings = {
        "plm_rsh_agent": "tm_rsh",
        "routed_radix": "2",  # So that sisters call tm_rsh too.
        "pml": "ob1",
        "btl": "tcp,self",
        "btl_tcp_if_include": FABRIC,
        "oob_tcp_if_include": FABRIC,
        "mpi_yield_when_idle": "1",
    }
    options = [word for name, value in settings.items() for word in ("--mca", name, value)]
    script = 'mpirun.openmpi --hostfile "$TM_NODEFILE" --bind-to none "$@"'
    result = bed.tm(*on_first_host(job), "sh", "-c", script, "-", *options, "./debian-openmpi")
    assert results(result.stdout) == expected(per_host=4)


def test_every_rank_reaches_the_address_that_torch_is_given(bed, job):
    program = """if True:
        import os, socket, time
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        port = int(os.environ["MASTER_PORT"])
        if rank == 0:
            server = socket.create_server(("", port))
            print(sum(int(server.accept()[0].recv(9)) for _ in range(size - 1)))
        while rank:
            try:
                socket.create_connection((os.environ["MASTER_ADDR"], port)).send(b"%d" % rank)
                break
            except ConnectionRefusedError:
                time.sleep(0.05)
    """
    options = ["--job", job, "--torch", "-n", "8", "-t", "30"]
    assert bed.tm("run", *options, sys.executable, "-c", program).stdout == "28\n"
