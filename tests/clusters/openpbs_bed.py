"""A private cluster from the OpenPBS that is installed under the prefix $OPENPBS.

with OpenPbsBed(hosts=32, settings=()) as bed:
    bed.set_quickack(True)
    print(bed.batch("pbsdsh hostname", slots=[2] * 32))

The sandbox is the login node, and runs the server, its database, the scheduler and pbs_comm. Each
host is a set of namespaces inside it, with its own pbs_mom. They all share the machine's files,
but for /etc, /run, /var/spool and /var/tmp, which are changed only in the sandbox.
"""

import contextlib
import os
import re
from pathlib import Path

import psutil

from tests.clusters.bed import require
from tests.clusters.pbs_bed import AnyPbsBed
from tests.clusters.sandbox import UNSHARE

SERVER, SERVER_NUMBER = "bed", 254
NETWORK = "10.79.0"
PBS_HOME = "/var/spool/pbs"
# By default a mom lets a job exceed its memory, and looks at its usage every 10 to 120 s.
WATCHFUL = ("$enforce mem", "$min_check_poll 1", "$max_check_poll 1")
# A host's first process. It ends with the sandbox.
REAPER = "sleep infinity & wait"
REFUSAL = """
import pbs
if pbs.get_local_nodename().partition(".")[0] == "{host}":
    pbs.event().reject("down")
"""


class OpenPbsBed(AnyPbsBed):
    flavour = "openpbs"
    is_real = True

    def __init__(self, hosts=4, cpus=8, settings=WATCHFUL):
        """Each of the `hosts` claims `cpus`. `settings` are further lines for the moms' config."""
        self.hosts = [f"p{number}.bed" for number in range(1, hosts + 1)]
        self._cpus, self._settings = cpus, settings
        self._prefix = Path(os.environ["OPENPBS"]).resolve()
        self.programs = self._prefix / "bin"
        self._first_processes = {}

    def start(self):
        require("ip")
        assert (self._prefix / "sbin/pbs_mom").exists(), f"{self._prefix} has no sbin/pbs_mom"
        # PBS's commands prove who runs them through pbs_iff, which is setuid.
        self.prefix = [word for word in self.prefix if word != "--no-new-privs"]
        self.env["PATH"] = f"{self.programs}:{self.env['PATH']}"
        self._state = self.folder / "pbs"
        self._make_login_node()
        self._as_administrator(f"""
            {self._prefix}/libexec/pbs_postinstall server "$(qstat --version | cut -d' ' -f3)" \\
                {self._prefix} {PBS_HOME} postgres sameconf
            cp -a {PBS_HOME} {self._state}/fresh
            pbs_comm; {self._prefix}/libexec/pbs_habitat; pbs_sched; pbs_server
        """)
        self.until(lambda: self.run("qstat", status=None).returncode == 0)
        self.qmgr(
            "set server flatuid=true, job_history_enable=true, mailer=/bin/true",
            "set server scheduler_iteration=2",
            "set server operators=nobody@*",  # Only an operator may suspend a job.
            "create resource ngpus type=long, flag=nh",
            "create resource scratch type=size, flag=nh",
        )
        for number, host in enumerate(self.hosts, 1):
            self._start_host(number, host)
        self.qmgr(*(f"create node {h} resources_available.ncpus={self._cpus}" for h in self.hosts))
        self.until(self.is_idle)

    def is_idle(self):
        return self.run("pbsnodes", "-a").stdout.count("state = free") == len(self.hosts)

    def qmgr(self, *commands):
        self.as_root("qmgr", "-a", input="\n".join(commands))

    def address(self, host):
        return f"{NETWORK}.{self.hosts.index(host) + 1}"

    def queue(self):
        return self.run("qselect").stdout.split()

    def spawns(self, job):
        started = re.compile(rf";{re.escape(job)};task \w+ started")
        return [
            host
            for host in self.hosts
            for log in (self._state / host / "mom_logs").iterdir()
            for _ in started.findall(log.read_text(errors="replace"))
        ]

    @contextlib.contextmanager
    def host_down(self, host):
        hook = self._state / "down.py"
        hook.write_text(REFUSAL.format(host=host.partition(".")[0]))
        copy = self._state / host / "mom_priv/hooks/down.PY"
        self.qmgr(
            "create hook down event=execjob_launch",
            f"import hook down application/x-python default {hook}",
        )
        try:
            self.until(copy.exists)
            yield
        finally:
            self.qmgr("delete hook down")
            self.until(lambda: not copy.exists())

    def set_quickack(self, is_on):
        """Whether new connections do without delayed ACKs, which stall PBS for 40 ms at a time."""
        script = f"""
            ip -4 route show table all | sed -E '/^broadcast/d; s/ (quickack 1|linkdown)//g' |
                sed 's/.*/route change & quickack {int(is_on)}/' | ip -batch -
        """
        for host in (None, *self.hosts):
            self._as_administrator(script, host)

    def preload_into_demux(self, library):
        """From now on, on the first host. pbs_demux takes the output of a job's tasks."""
        demux, original = self._prefix / "sbin/pbs_demux", self.folder / "pbs_demux"
        wrapper = self.write_script("demux-wrapper", f"LD_PRELOAD={library} exec {original}")
        script = f"cp {demux} {original}; mount --bind {wrapper} {demux}"
        self._as_administrator(script, self.hosts[0])

    def kill(self, machine, pid):
        self._as_administrator(f"kill -KILL {pid}", None if machine == SERVER else machine)

    def temporary_files(self):
        # qsub stays in the background for a minute, behind a socket.
        return [path for path in super().temporary_files() if "/pbs_default_" not in path]

    def everything_running(self):
        yield from super().everything_running()
        for first in self._first_processes.values():
            with contextlib.suppress(psutil.Error):
                yield from first.children(recursive=True)

    def _as_administrator(self, script, host=None):
        """Runs shell code as root, on the login node or a host. It may leave daemons running."""
        enter = (
            ["nsenter", "-n", "-m", "-u", "-i", "-p", "-t", self._pid_inside(host)] if host else []
        )
        path = f"PATH={self._prefix}/sbin:{self.env['PATH']}"
        log = self._state / "log"
        logged = f'"$@" </dev/null >{log} 2>&1 || {{ cat {log} >&2; exit 1; }}'
        shell = ["env", "-i", path, "sh", "-ec", f"cd /; umask 022\n{script}"]
        self.as_root("sh", "-c", logged, "-", *enter, *shell)

    def _make_login_node(self):
        for name in ("etc", "work", SERVER):
            (self._state / name).mkdir(0o755, parents=True)
        numbers = {SERVER: SERVER_NUMBER} | {host: i for i, host in enumerate(self.hosts, 1)}
        names = [f"{NETWORK}.{i} {host} {host.partition('.')[0]}" for host, i in numbers.items()]
        users = Path("/etc/passwd").read_text().splitlines()
        uid, gid = self.sandbox.uid, self.sandbox.gid
        files = {
            "hosts": ["127.0.0.1 localhost", *names],
            "nsswitch.conf": [f"{table}: files" for table in ("passwd", "group", "hosts")],
            "passwd": [
                *(line for line in users if not line.startswith("nobody:")),
                f"nobody:x:{uid}:{gid}::{self.folder}:/bin/sh",
            ],
            "profile": [f"export PATH={self.env['PATH']}"],
            "pbs.conf": [
                f"PBS_SERVER={SERVER}",
                f"PBS_EXEC={self._prefix}",
                f"PBS_HOME={PBS_HOME}",
                *(f"PBS_START_{daemon}=1" for daemon in ("SERVER", "SCHED", "COMM")),
                "PBS_START_MOM=0",
                "PBS_CORE_LIMIT=0",
                "PBS_SCP=/bin/false",
            ],
        }
        for name, lines in files.items():
            (self._state / "etc" / name).write_text("\n".join(lines) + "\n")
            (self._state / "etc" / name).chmod(0o644)
        self._as_administrator(f"""
            cd {self._state}
            mount -t overlay -o lowerdir=/etc,upperdir=etc,workdir=work none /etc
            {self._own_folders(SERVER)}
            install -d -o postgres /run/postgresql
            ip link add switch type bridge
            {self._join_network("switch", SERVER_NUMBER)}
        """)

    def _start_host(self, number, host):
        self.as_root("cp", "-a", self._state / "fresh", self._state / host)
        config = [f"$clienthost {SERVER}", "$usecp *:/ /", "$tmpdir /var/spool/tmp"]
        lines = "".join(f"{line}\n" for line in (*config, *self._settings))
        (self._state / host / "mom_priv/config").write_text(lines)
        holder = psutil.Process(self.serve(*UNSHARE, "sh", "-c", REAPER).pid)
        # nsenter's child is unshare, whose child is the host's first process.
        self.until(lambda: len(holder.children(recursive=True)) >= 2)
        (unshare,) = holder.children()
        (self._first_processes[host],) = unshare.children()
        self.until(self._first_processes[host].children)
        self._as_administrator(f"""
            ip link add p{number} type veth peer name eth0 netns {self._pid_inside(host)}
            ip link set p{number} master switch up
        """)
        script = f"{self._own_folders(host)}\n{self._join_network('eth0', number)}\npbs_mom"
        self._as_administrator(script, host)

    def _pid_inside(self, host):
        """The pid that the host's first process has in the sandbox."""
        status = Path(f"/proc/{self._first_processes[host].pid}/status").read_text()
        return re.search(r"NSpid:(.*)", status)[1].split()[-2]

    def _own_folders(self, host):
        # PBS refuses a home below a folder that others can write, as /tmp is.
        return f"""
            hostname {host}
            mount -t tmpfs -o mode=755 none /run
            mount -t tmpfs -o mode=1777 none /dev/shm
            mount -t tmpfs -o mode=1777 none /var/tmp
            mount -t tmpfs -o mode=755 none /var/spool
            mkdir -m 1777 {PBS_HOME} /var/spool/tmp
            mount --bind {self._state}/{host} {PBS_HOME}
        """

    def _join_network(self, device, number):
        # With 32 hosts, ARP would fill the kernel's cache, which the whole machine shares.
        neighbours = "".join(
            f"neigh add {NETWORK}.{i} lladdr {_hardware_address(i)} dev {device} nud permanent\n"
            for i in (*range(1, len(self.hosts) + 1), SERVER_NUMBER)
        )
        return f"""
            ip link set lo up
            ip link set {device} address {_hardware_address(number)} up
            ip address add {NETWORK}.{number}/24 dev {device}
            echo '{neighbours}' | ip -batch -
        """


def _hardware_address(number):
    return f"02:79:00:00:00:{number:02x}"
