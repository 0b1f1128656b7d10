"""A Slurm job: steps inside an allocation, and sbatch outside one."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tm._clusters import batch
from tm._clusters.allocated import InAllocation
from tm._clusters.base import OUTER_MPI, Ended, Progress
from tm._clusters.ownership import guarded
from tm._clusters.parcel import Parcel
from tm._clusters.roll import Roll, key_line, serve_arguments
from tm._clusters.slurm import allocation, gpus, sbatch, site
from tm._clusters.slurm.step import STEP_ENDED, Step, check_version
from tm._clusters.where import Where
from tm._errors import TMError

_WAITING_STATES = {
    *("PENDING", "CONFIGURING", "EXPEDITING", "RESV_DEL_HOLD", "SPECIAL_EXIT"),
    *("REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD"),
}
_ENDINGS = {
    "CANCELLED": Ended("killed", "Slurm cancelled the job"),
    "TIMEOUT": Ended("killed", "Slurm ended the job: time limit"),
    "DEADLINE": Ended("killed", "Slurm ended the job: deadline"),
    "PREEMPTED": Ended("killed", "Slurm ended the job: preemption"),
    "NODE_FAIL": Ended("lost", "Slurm ended the job: node failure"),
    "BOOT_FAIL": Ended("failed", "Slurm could not boot the job's nodes"),
    "OUT_OF_MEMORY": Ended("failed", "Slurm ended the job: out of memory"),
    "FAILED": Ended("failed", "the Slurm job failed"),
    "COMPLETED": Ended("lost", "the Slurm job has ended"),
}


class Slurm(InAllocation):
    # Slurm signals every process of a step itself, and allows them its own KillWait.
    grace_after_term = None
    # srun describes the sisters' step. Tasks should see the allocation, as the job script does.
    dropped = ("SLURM_*", "SRUN_*", *OUTER_MPI)
    spared = allocation.PER_HOST
    pinned = allocation.PER_HOST + allocation.PER_RANK

    def __init__(self, where: Where) -> None:
        super().__init__(where)
        self._request = sbatch.Request(where)
        if "SLURM_JOB_ID" not in os.environ:
            self._request.check()
        self._steps: list[Step] = []

    def start(self, job: str, key: bytes, progress: Progress) -> None:
        self._allocation = os.environ["SLURM_JOB_ID"]
        if self.tag:
            # Nobody watches this srun, so the sisters themselves tell of the allocation's end.
            self.grace_after_term = site.time_to_end()
        components = allocation.components(os.environ)
        hosts = batch.choose_hosts(allocation.allocated_hosts(os.environ), self.where)
        with ThreadPoolExecutor(1) as other:
            settings = other.submit(site.settings)
            check_version(progress)
        self.propagated = site.propagated(settings.result(), self._request.given.get("propagate"))
        self.gpu_shares = gpus.shares(components, hosts, self.where.slots, progress.warn)
        self.slot_order = allocation.slot_order(components)
        if allocation.lacks_its_order(os.environ, self.slot_order):
            progress.warn(
                "ranks go node by node: --distribution=arbitrary needs SLURM_HOSTFILE to name a "
                "file with the node of each task"
            )
        self.added = allocation.job_wide_variables(os.environ)
        roll = Roll(hosts, progress)
        arguments = serve_arguments(job, self, "--label-from", "SLURMD_NODENAME")
        parcel = Parcel(label="$SLURMD_NODENAME")

        def start_step(step: Step) -> None:
            self._steps.append(step)
            if self.where.sister:
                step.start(self._launchers, [self.where.sister, *arguments], key_line(key))
            elif machine := step.brings_sister_for:
                command = parcel.receiving_command(arguments)
                step.start(self._launchers, command, key_line(key), *parcel.contents(machine))
            else:
                command = parcel.command(arguments, may_be_shared=True)
                step.start(self._launchers, command, key_line(key))

        index = {name: index for index, (name, _) in enumerate(hosts)}
        for component in components:
            nodes = [name for name, _ in component.hosts if name in index]
            for request, alike in gpus.step_requests(component, nodes).items():
                indexes = {name: index[name] for name in alike}
                start_step(Step(component, request, indexes, roll, self.untagged))
        self._await_answers(roll, start_step)

    def poll(self, progress: Progress) -> Ended | None:
        self._launchers.pump(0)
        statuses = [step.srun.status() for step in self._steps]
        if ended := self._ended():
            return ended._replace(grace=site.time_to_end())
        for step, status in zip(self._steps, statuses, strict=True):
            step.report_exits()
            if status is not None and status < 0:
                return Ended("lost", f"srun died of signal {-status}")
        return super().poll(progress)

    def _ask_if_ended(self) -> Ended | None:
        options = ("--noheader", "--states=all", "-o%T", "--jobs")
        result = _ask_about(self._allocation, "squeue", *options)
        if result.returncode != 0 and "Invalid job id" not in result.stderr:
            return None
        state = next(iter(result.stdout.split()), "COMPLETED")
        ended = STEP_ENDED if state == "COMPLETING" else _ENDINGS.get(state)
        return ended and ended._replace(grace=site.time_to_end())

    def is_suspended(self) -> bool:
        result = _ask_about(self._allocation, "squeue", "--noheader", "-o%T", "--jobs")
        return not {"SUSPENDED", "STOPPED"}.isdisjoint(result.stdout.split())

    def stop(self) -> Ended | None:
        self._launchers.let_finish()
        ended = self._ended()  # From here on, any cancelling is our own.
        self._launchers.stop()
        return ended

    def submit(self, job: str, argv: list[str], log: str) -> str:
        env = {k: v for k, v in os.environ.items() if k not in sbatch.UNFIT_VARIABLES}
        result = batch.ask(self._request.command(job, guarded(argv), log), env=env)
        handle = re.search(r"^\d+(;\S+)?$", result.stdout, re.MULTILINE)
        if result.returncode != 0 or handle is None:
            asked = " ".join(self._request.resources())
            advice = f"; for the tasks tm asked for {asked}, which -O can replace" if asked else ""
            raise TMError(batch.complaint(result) + advice)
        return handle[0]

    def queued(self, handle: str) -> str | Ended | None:
        result = _ask_about(handle, "squeue", "--noheader", "--states=all", "-o%T|%r", "--jobs")
        if result.returncode != 0 and "Invalid job id" not in result.stderr:
            return batch.complaint(result)  # The controller may be restarting.
        rows = [line.split("|", 1) for line in result.stdout.splitlines() if "|" in line]
        if not rows:
            return Ended("lost", "Slurm no longer knows the job")
        state, reason = rows[0]
        if state in _WAITING_STATES:
            return "waiting for Slurm" + ("" if reason == "None" else f" ({reason})")
        return _ENDINGS.get(state)

    @classmethod
    def cancel(cls, handle: str) -> None:
        result = _ask_about(handle, "scancel", "--quiet")
        if result.returncode != 0 and not re.search("Invalid job id|already", result.stderr):
            raise TMError(batch.complaint(result))

    def _ended(self) -> Ended | None:
        return next((step.ended for step in self._steps if step.ended), None)

    def _await_answers(self, roll: Roll, start_step: Callable[[Step], None]) -> None:
        timeout = self.where.time_to_start
        last_news = time.monotonic()
        while awaited := len(roll.awaited):
            roll.report_progress()
            self._launchers.pump(0.1)
            exited = [step for step in self._steps if step.srun.status() is not None]
            if ended := self._ended():
                raise TMError(ended.reason)
            for step in list(self._steps):
                step.report_exits()
                for second in step.split_off_wanting():
                    start_step(second)
                last_news = max(last_news, step.srun.last_news)
            if len(roll.awaited) < awaited:
                last_news = time.monotonic()
            elif refused := [step for step in exited if step.awaited()]:
                raise TMError(f"srun started no sister: {refused[0].last_words()}")
            elif time.monotonic() > last_news + timeout:
                advice = "check the node with sinfo, or raise --connect-timeout"
                for step in self._steps:
                    reason = f"no answer in {timeout:g} s ({step.last_words()}); {advice}"
                    for host in step.awaited():
                        roll.fail(host, reason)


def _ask_about(handle: str, program: str, *options: str) -> subprocess.CompletedProcess[str]:
    job, _, cluster = handle.partition(";")
    # The user's default filters could hide the job, or make scancel ask questions.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    clusters = [f"--clusters={cluster}"] if cluster else []
    return batch.ask([program, *clusters, *options, job], env=env)
