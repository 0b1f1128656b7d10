"""Chaos on hosts with a real sshd each: links over TCP and over ssh, hosts with only ssh's port
open, and partitions, most of them during a takeover. TM_CHAOS_FAULTS and TM_CHAOS_SEED are as in
tests/system/test_chaos.py."""

import json
import os
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.clusters.bed import living
from tests.clusters.ssh_bed import SHARED

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the chaos test over ssh needs root")

FAULTS = int(os.environ.get("TM_CHAOS_FAULTS", 12))
SEED = int(os.environ.get("TM_CHAOS_SEED", 1))
HOST_TIMEOUT, SHORT_PARTITION = 5, 2
# A try that has just begun may take 10 s, and then the tasks get their grace.
TIME_TO_BE_TOLD = 20
RANKS = 4
# Every job has each of these, and then a long partition.
KINDS = ("partition in a takeover", "partition in a takeover", "partition", "reset", "death")
# The transport, and how many hosts have only ssh's port open.
NETWORKS = (("ssh", 0), ("auto", 2), ("auto", 5), ("auto", 0), ("tcp", 0))

# The hosts share the folder $0, and this machine's clock.
RANK = """
echo $TM_TASK $TM_RANK $TM_HOST $(date +%s.%N) >> "$0/starts"
lines=0
until [ -e "$0/stop" ]; do
    seq -f "$TM_TASK %.0f" $((lines + 1)) $((lines += 100))
    date +%s.%N >> "$0/beats-$TM_TASK"; sleep 0.2
done
echo $lines > "$0/lines-$TM_TASK"
"""


class Round:
    def __init__(self, bed, folder, chance, tally):
        self.bed, self.folder, self.chance, self.tally = bed, folder, chance, tally

    def play(self, transport, walled):
        bed, chance = self.bed, self.chance
        with ExitStack() as stack:
            for host in chance.sample(bed.hosts, walled):
                stack.enter_context(bed.only_ssh(host, chance.choice(["drop", "reject"])))
            self.job = bed.tm(
                *("submit", *bed.where(RANKS + 1), "--transport", transport, "--slots", "1"),
                *("--fanout", str(chance.randint(1, 4)), "--host-timeout", str(HOST_TIMEOUT)),
                *("--spares", "1", "--max-restarts", "1", "sh", "-c", RANK),
                f"{SHARED}/{self.folder.name}",
            ).stdout.strip()
            stack.callback(bed.tm, "kill", self.job, "--grace", "0", status=None)
            bed.until(lambda: len(self.starts()) == RANKS)
            # Without a login, a firewall that refuses looks just like a sister that has died.
            self.verdicts = ["drop"] if transport == "tcp" else ["drop", "drop", "reject"]
            for kind in chance.sample(KINDS, len(KINDS)):
                self.strike(kind)
                self.tally[kind] += 1
                # It waits for the takeover, and fails if a host is lost.
                bed.until(self.runs_everywhere)
                assert len(self.starts()) == RANKS, kind
            self.check(*self.lose_a_host())

    def strike(self, kind):
        bed, chance = self.bed, self.chance
        if kind == "death":
            self.replace_mother()
        elif kind == "reset":
            inside = ("ip", "netns", "exec", chance.choice(bed.hosts))
            bed.as_root(*inside, "ss", "--kill", "-t", "state", "established")
            for login in bed.logins_to(inside[-1]):
                with suppress(psutil.NoSuchProcess):
                    login.kill()
        else:
            with ExitStack() as cuts:
                end = time.monotonic() + SHORT_PARTITION
                for host in chance.sample(bed.hosts, chance.choice([1, 1, 2])):
                    cuts.enter_context(bed.cut_off(host, chance.choice(self.verdicts)))
                if kind != "partition":
                    time.sleep(chance.choice([0, 0, 0.5, 1]))
                    self.mother().kill()
                time.sleep(max(end - time.monotonic(), 0))

    def lose_a_host(self):
        """Returns the host, and when it could be reached again."""
        bed, chance = self.bed, self.chance
        victim = chance.choice(bed.hosts[:RANKS])
        is_until_restart = chance.random() < 0.5
        with bed.cut_off(victim, chance.choice(self.verdicts)):
            if chance.random() < 0.5:
                self.replace_mother()
            bed.until(lambda: victim in self.lost())
            # It returns once the record has the loss. Until then a successor takes the host back.
            bed.tm("resume", self.job)
            if chance.random() < 0.5:
                self.replace_mother()
            if is_until_restart:
                bed.until(lambda: len(self.starts()) == 2 * RANKS)
        healed = time.time()
        while left := set(bed.running_on(victim)) - {"sshd"}:
            assert time.time() < healed + TIME_TO_BE_TOLD, f"{victim} still runs {left}"
            time.sleep(0.1)
        self.tally["long partition"] += 1
        return victim, healed

    def check(self, victim, healed):
        bed, folder = self.bed, self.folder
        bed.until(lambda: len(self.starts()) == 2 * RANKS)
        (folder / "stop").touch()
        bed.tm("wait", self.job)
        assert self.lost() == {victim}
        starts = self.starts()
        assert len({task for task, *_ in starts}) == len(starts) == 2 * RANKS
        restarted = min(float(moment) for *_, moment in starts[RANKS:])
        for task, _, host, _ in starts[:RANKS]:
            last = float((folder / f"beats-{task}").read_text().split()[-1])
            # Only a host that was still out of reach may have been too late.
            assert last < restarted or (host == victim and restarted < healed)
        logged = defaultdict(list)
        for task, number in map(str.split, bed.tm("logs", self.job).stdout.splitlines()):
            logged[task].append(int(number))
        for task, *_ in starts:
            lines = len(logged[task])
            assert logged[task] == list(range(1, lines + 1))
            if (count := folder / f"lines-{task}").exists():
                assert lines == int(count.read_text())
                self.tally["tasks"] += 1
        assert len(list(folder.glob("lines-*"))) == RANKS

    def starts(self):
        path = self.folder / "starts"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def lost(self):
        return {
            each["name"] for each in self.bed.record(self.job)["hosts"] if each["state"] != "up"
        }

    def runs_everywhere(self):
        hosts = ",".join(self.bed.hosts)
        ran = self.bed.tm("run", "--job", self.job, "-w", hosts, "true", status=None)
        assert not self.lost(), self.bed.record(self.job)["hosts"]
        return ran.returncode == 0

    def mothers_pid(self):
        """In the sandbox's own numbers."""
        header = self.bed.folder / "state" / "jobs" / self.job / "header.json"
        return json.loads(header.read_text())["mother"]["pid"]

    def mother(self):
        def find():
            pid = str(self.mothers_pid())
            for process, _, command, _ in living(self.bed.everything_running()):
                with suppress(OSError), open(f"/proc/{process.pid}/status") as status:
                    pids = next(line for line in status if line.startswith("NSpid:"))
                    if "tm._mother" in command and pids.split()[-1] == pid:
                        return process
            return None

        return self.bed.until(find)

    def replace_mother(self):
        old = self.mothers_pid()
        self.mother().kill()
        self.bed.until(lambda: self.mothers_pid() != old)


@pytest.mark.timeout(0 if "TM_CHAOS_FAULTS" in os.environ else 300)
def test_only_a_long_partition_loses_a_host_and_its_task_then_ends(ssh_bed):
    chance, tally, began = random.Random(SEED), Counter(), time.monotonic()
    for number in range(-(-FAULTS // (len(KINDS) + 1))):
        folder = ssh_bed.make_folder(f"shared/chaos-{number}")
        Round(ssh_bed, folder, chance, tally).play(*NETWORKS[(SEED - 1 + number) % len(NETWORKS)])
        ssh_bed.assert_clean()
    kinds = dict.fromkeys((*KINDS, "long partition"))
    counts = ", ".join(f"{tally[kind]} {kind}" for kind in kinds)
    print(
        f"\nchaos over ssh, seed {SEED}: {sum(tally[kind] for kind in kinds)} faults ({counts}); "
        f"every lost host's task ended, and {tally['tasks']} ranks finished with their output "
        f"whole; {time.monotonic() - began:.0f} s"
    )
