"""What the Nomad, Kubernetes and Mesos beds, and their tests, have in common."""

import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
import urllib3

from tests.clusters.bed import Bed, living, tm_processes
from tests.clusters.suite import LeavesNothing, kill_sister
from tests.support import IDLE
from tm._native import sister

# Inside the sandbox, nothing listens here.
CLOSED_PORT = 9
SAVES_WHEN_LET = """
save() {
    trap '' TERM; echo saving $TM_RANK
    until [ -e "$0/let-$TM_JOBID-$TM_RANK" ]; do sleep 0.1; done
    echo saved $TM_RANK; exit
}
trap save TERM; echo ready; for _ in $(seq 9999); do sleep 0.1; done
"""


def server_program(name):
    folder = os.path.join(os.environ.get("TM_TEST_SERVERS", "/opt/tm-test-servers"), "bin")
    program = shutil.which(name, path=folder) or shutil.which(name)
    assert program, f"these tests need {name}, on PATH or in {folder}"
    return program


def only_line(result):
    lines = result.stderr.splitlines()
    assert len(lines) == 1, result.stderr
    return lines[0]


class OrchestratedBed(Bed):
    """Servers, hosts and clients, all in one sandbox. Subclasses start the servers."""

    address: str
    # The module that the cluster type's extra installs.
    extra_module: str
    # Options with which no host can be placed, and part of the reason that the scheduler gives.
    too_large: tuple[list[str], str]
    # Options that the server rejects, and part of its message.
    rejected: tuple[list[str], str]

    def __init__(self, sandbox):
        super().__init__(sandbox.folder)
        self.sandbox = sandbox
        self.prefix = sandbox.command([])
        self.servers = {}
        self.admin_headers = {}
        # One self-signed certificate is the authority, the servers' and the clients'.
        self.certificate, self.private_key = self.folder / "tls.crt", self.folder / "tls.key"
        self.run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=bed"),
            *("-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"),
            *("-out", self.certificate, "-keyout", self.private_key),
        )
        self.tls = ssl.create_default_context(cafile=self.certificate)
        self._pool = urllib3.PoolManager(ssl_context=self.tls, retries=False, timeout=20)

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.write_text(text)
        path.chmod(mode)
        return path

    def start_server(self, name, argv, user=True):
        """It runs until the sandbox ends."""
        with open(self.folder / f"{name}.log", "ab") as log:
            self.servers[name] = subprocess.Popen(
                self.sandbox.command(argv, user=user),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # With a TMPDIR of the hosts' own, clients cannot find the sisters' Unix sockets.
                env={"PATH": self.env["PATH"], "TMPDIR": str(self.folder)},
            )

    @contextmanager
    def frozen(self, name):
        (server,) = psutil.Process(self.servers[name].pid).children()
        server.suspend()
        try:
            yield
        finally:
            server.resume()
            # nsenter stops when its child does.
            self.servers[name].send_signal(signal.SIGCONT)

    def api(self, method, path, body=None, content_type="application/json"):
        """A request with the administrator's rights."""
        with self.sandbox.entered():
            response = self._pool.request(
                method,
                self.address + path,
                body=None if body is None else json.dumps(body),
                headers={"Content-Type": content_type, **self.admin_headers},
            )
        assert response.status < 300, f"{method} {path}: {response.data}"
        return json.loads(response.data or "null")

    def until_served(self, condition):
        """As `until`, while servers start and may not answer."""

        def attempt():
            for name, server in self.servers.items():
                assert server.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
            try:
                return condition()
            except (AssertionError, urllib3.exceptions.HTTPError):
                return None

        return self.until(attempt)

    def sandbox_processes(self):
        return psutil.Process().children(recursive=True)

    def leftovers(self):
        return tm_processes(self.sandbox_processes()) + self.objects()

    def submit(self, *arguments, hosts=2):
        return self.tm("submit", *self.where(hosts), *arguments).stdout.strip()

    def until_pending(self, job, reason):
        self.until(lambda: reason in " ".join(self.tm("list", job).stdout.split()))
        assert self.record(job)["state"] == "pending"

    def host_states(self, job):
        return [host["state"] for host in self.record(job)["hosts"]]

    def objects(self):
        """Names what the scheduler holds for any job of tm's."""
        raise NotImplementedError

    def key_and_specification(self, job):
        """The key from the scheduler's secret store, and the rest of what it knows, as text."""
        raise NotImplementedError

    def gave_up_on_one_of_three(self, job):
        """Whether the scheduler has seen a host fail, and has decided not to replace it."""
        raise NotImplementedError

    def remove_job(self, job):
        """As its administrator would, behind tm's back."""
        raise NotImplementedError

    def stop_host(self, job, index):
        """As an eviction does, with TERM and the scheduler's grace."""
        raise NotImplementedError

    def credentials(self, port=None, token=None):
        """Variables that send a client to another port, or give it another token."""
        raise NotImplementedError


class SchedulerSuite(LeavesNothing):
    """What each of these schedulers must do beyond the shared cluster suite."""

    def test_a_job_that_does_not_fit_is_pending_with_the_reason(self, bed):
        options, reason = bed.too_large
        job = bed.submit(*options, "true")
        bed.until_pending(job, reason)
        assert bed.objects()
        bed.tm("kill", job)
        assert bed.objects() == []
        assert bed.record(job)["state"] == "killed"

    def test_a_rejected_request_shows_the_message(self, bed):
        options, message = bed.rejected
        assert message in only_line(bed.tm("submit", *bed.where(1), *options, "true", status=255))

    def test_nothing_is_left_when_kill_returns(self, bed):
        with bed.up(*bed.where(2)):
            assert bed.objects()
        assert bed.objects() == []

    def test_an_unreachable_server_gets_one_line(self, bed):
        env = bed.credentials(port=CLOSED_PORT)
        line = only_line(bed.tm("run", *bed.where(1), "true", env=env, status=255))
        assert f"at https://127.0.0.1:{CLOSED_PORT}: Connection refused" in line

    def test_a_bad_token_gets_one_line(self, bed):
        token = "00000000-1111-2222-3333-444444444444"
        env = bed.credentials(token=token)
        line = only_line(bed.tm("up", *bed.where(1), env=env, status=255))
        assert "refused the request" in line
        assert token not in line

    def test_a_missing_extra_gets_one_line(self, bed):
        hide = f"import sys; sys.modules[{bed.extra_module!r}] = None"
        script = f"{hide}; from tm._cli import main; sys.exit(main())"
        line = only_line(bed.run("python", "-c", script, "up", *bed.where(1), status=255))
        assert f"pip install 'tm-spawn[{bed.cluster}]'" in line

    def test_an_unknown_option_lists_the_known(self, bed):
        line = only_line(bed.tm("up", *bed.where(1), "-O", "colour=red", status=2))
        assert "colour" in line
        assert "memory" in line

    def test_the_key_is_only_in_the_secret_store(self, bed):
        with bed.up(*bed.where(2)) as job:
            key, specification = bed.key_and_specification(job)
            assert len(bytes.fromhex(key)) == 32
            assert job in specification
            assert key not in specification
            assert key not in bed.tm("list", job, "--json").stdout
            assert "TM_BOOT" not in bed.tm("run", "--job", job, "env").stdout
            # Only tm's own processes: the runtime that hands the key on may well keep it.
            daemons = [
                (command, env)
                for _, name, command, env in living(bed.sandbox_processes())
                if name.startswith(("python", "tm"))
            ]
            assert len(daemons) >= 2
            assert key not in str(daemons)

    def test_dollars_and_braces_are_never_interpolated(self, bed):
        text = "$$ $(HOSTNAME) ${NOMAD_ALLOC_ID} %{x} {{ y }}"
        python = bed.write(f"python {text}", f'#!/bin/sh\nexec {sys.executable} "$@"\n', 0o755)
        result = bed.tm("run", *bed.where(1), "--python", python, "echo", text)
        assert result.stdout == f"{text}\n"

    def test_a_host_that_cannot_start_says_why(self, bed):
        python = bed.write("broken", "#!/bin/sh\necho No module named tm >&2; exit 1\n", 0o755)
        result = bed.tm("run", *bed.where(2), "--python", python, "true", status=255)
        assert "No module named tm" in result.stderr
        assert "Traceback" not in result.stderr

    def test_a_lost_host_is_not_replaced_and_the_job_goes_on(self, bed):
        with bed.up(*bed.where(3)) as job:
            last = bed.record(job)["hosts"][-1]["name"]
            bed.run(*kill_sister(job, last), status=255)
            bed.until(lambda: bed.host_states(job) == ["up", "up", "lost"])
            bed.until(lambda: bed.gave_up_on_one_of_three(job))
            assert bed.tm("run", "--job", job, "-x", last, "echo", "on").stdout == "on\non\n"

    def test_losing_the_first_host_loses_only_that_host(self, bed):
        with bed.up(*bed.where(2)) as job:
            first = bed.record(job)["hosts"][0]["name"]
            bed.run(*kill_sister(job, first), status=255)
            bed.until(lambda: bed.host_states(job) == ["lost", "up"])
            assert bed.tm("run", "--job", job, "-x", first, "echo", "on").stdout == "on\n"

    def test_a_sister_that_is_already_there_needs_no_python(self, bed):
        result = bed.tm("run", *bed.where(2), "--sister", sister.PATH, "echo", "ran")
        assert result.stdout == "ran\nran\n"

    def test_tasks_get_the_schedulers_own_grace(self, bed):
        script = f"trap 'sleep 4; echo saved; exit' TERM; echo ready; {IDLE}"
        job = bed.submit("sh", "-c", script)
        bed.until(lambda: bed.tm("logs", job).stdout == "ready\n" * 2)
        bed.remove_job(job)
        bed.tm("wait", job, status=143)
        assert bed.tm("logs", job).stdout == "ready\n" * 2 + "saved\n" * 2

    @pytest.mark.parametrize(("first", "last"), [(0, 1), (1, 0)], ids=["root first", "root last"])
    def test_a_removed_job_is_heard_whichever_host_ends_first(self, bed, first, last):
        job = bed.submit("sh", "-c", SAVES_WHEN_LET, bed.folder)
        bed.until(lambda: bed.tm("logs", job).stdout == "ready\n" * 2)
        # The host that ends last has its TERM first.
        bed.stop_host(job, last)
        bed.until(lambda: f"saving {last}" in bed.tm("logs", job).stdout)
        bed.remove_job(job)
        bed.write(f"let-{job}-{first}", "")
        bed.until(lambda: f"saved {first}" in bed.tm("logs", job).stdout)
        # The root stays for as long as the other host needs it.
        bed.until(lambda: bed.host_states(job) == ["up", "lost" if first else "up"])
        bed.write(f"let-{job}-{last}", "")
        bed.tm("wait", job, status=143)
        said = [f"saving {last}", f"saving {first}", f"saved {first}", f"saved {last}"]
        assert bed.tm("logs", job).stdout.splitlines() == ["ready", "ready", *said]

    def test_a_host_that_the_scheduler_stops_is_heard_to_the_end(self, bed):
        script = f"trap 'sleep 3; echo saved; exit' TERM; echo ready; {IDLE}"
        job = bed.submit("sh", "-c", script)
        bed.until(lambda: bed.tm("logs", job).stdout == "ready\n" * 2)
        bed.stop_host(job, 1)
        bed.until(lambda: bed.host_states(job) == ["up", "lost"])
        bed.until(lambda: bed.tm("logs", job).stdout == "ready\nready\nsaved\n")

    def test_a_job_removed_in_the_scheduler_is_killed(self, bed):
        job = bed.tm("up", *bed.where(2)).stdout.strip()
        bed.remove_job(job)
        bed.tm("wait", job, status=143)
        assert bed.record(job)["state"] == "killed"

    def test_kill_removes_a_pending_job_whose_mother_superior_died(self, bed):
        options, reason = bed.too_large
        job = bed.submit(*options, "true")
        bed.until_pending(job, reason)
        mothers = [p for p, _, line, _ in living(bed.sandbox_processes()) if "tm._mother" in line]
        assert mothers
        for mother in mothers:
            mother.kill()
        bed.until(lambda: bed.record(job)["state"] == "lost")
        bed.tm("kill", job)
        assert bed.objects() == []
