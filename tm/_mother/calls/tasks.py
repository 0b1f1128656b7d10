"""The TM calls."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tm._errors import TM_ENOPROC, TM_ENOTFOUND, TM_EOWNER, TM_ESESSION, TMError
from tm._mother.calls.base import Calls, Handlers
from tm._mother.clients import Caller
from tm._mother.facts import SPAWNED, Descriptor, ValuePublished
from tm._mother.job import Job
from tm._mother.launches.composite import NO_RULES, Obit, Spawning, send_signal
from tm._mother.launches.launch import Launch
from tm._mother.tree.origin import one_host
from tm._wire import calls, orders
from tm._wire.calls import Number, Numbers, Text
from tm._wire.numbering import Numbering
from tm._wire.orders import Adopt, Adopted, Describe, Description, NotAdopted, Signal
from tm._wire.schema import pack
from tm._wire.status import UNUSED

if TYPE_CHECKING:
    from tm._wire.schema import Body

NOT_ADOPTED = {
    orders.NO_SUCH_PROCESS: (TM_ENOPROC, "there is no process {}"),
    orders.NOT_YOURS: (TM_EOWNER, "process {} is not yours"),
    orders.ALREADY_OURS: (TM_ESESSION, "process {} is part of the job already"),
    orders.OTHER_NAMESPACE: (
        TM_ENOTFOUND,
        "cannot adopt process {}: the caller is not in the PID namespace of the job's daemon",
    ),
}


class TaskCalls(Calls):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.handlers: Handlers = {
            calls.SpawnTasks: self._spawn,
            calls.AwaitTasks: lambda caller, asked, _: Obit(job, caller, asked.tasks, asked.each),
            calls.SignalTasks: self._signal,
            calls.FindSlot: self._find_slot,
            calls.FindTasks: self._find_tasks,
            calls.DescribeHost: self._describe,
            calls.Publish: self._publish,
            calls.Subscribe: self._subscribe,
            calls.AdoptProcess: self._adopt,
        }

    def _spawn(self, caller: Caller, asked: calls.SpawnTasks, body: Body) -> None:
        self._job.check_open()
        self._check_launch(spans := asked.spans, asked.size)
        launch = Spawning(self._job, caller, spans, asked.size, asked.each)
        launch.start(asked.command, body, caller.client.task, eager=asked.each)

    def _signal(self, caller: Caller, asked: calls.SignalTasks, _: Body) -> None:
        job, order = self._job, Signal(asked.number, asked.all_processes)
        if asked.tasks is None:
            lost = set(job.origin.lost)
            job.origin.scatter(order, job.everyone, done=lambda g: self._finish(caller, g, lost))
        else:
            send_signal(job, caller, asked.tasks, order, asked.each)

    def _find_slot(self, caller: Caller, asked: calls.FindSlot, _: Body) -> None:
        is_script = asked.task == self._job.tasks.script
        caller.succeed(Number(0 if is_script else self._job.table.slot[self._known(asked.task)]))

    def _find_tasks(self, caller: Caller, asked: calls.FindTasks, _: Body) -> None:
        table, wanted = self._job.table, asked.slot
        found = (task for task, slot in enumerate(table.slot) if slot == wanted)
        script = [self._job.tasks.script] if self._job.tasks.script and wanted == 0 else []
        caller.succeed(Numbers([*script, *filter(table.is_listed, found)]))

    def _describe(self, caller: Caller, asked: calls.DescribeHost, _: Body) -> None:
        settings, host = self._job.settings, asked.host

        def described(answer: Description) -> None:
            place = f"host={settings.names[host]},slots={settings.slots[host]}"
            size = f"ncpus={answer.cpus},mem={answer.memory >> 10}kb"
            caller.succeed(Text(f"{answer.uname}:{place},{size}"))

        self._ask_host(caller, host, Describe(), described)

    def _publish(self, caller: Caller, asked: calls.Publish, data: Body) -> None:
        job, task = self._job, caller.client.task
        job.published.check_room(task, asked.name, len(data))
        job.published.put(task, asked.name, value := bytes(data))
        job.remember(ValuePublished(task, asked.name, value), caller.succeed)

    def _subscribe(self, caller: Caller, asked: calls.Subscribe, _: Body) -> None:
        caller.succeed(None, self._job.published.get(asked.task, asked.name))

    def _adopt(self, caller: Caller, asked: calls.AdoptProcess, _: Body) -> None:
        job, host = self._job, caller.client.host
        job.check_open()
        if host is None:
            raise TMError("this machine is not one of the job's hosts", TM_ENOTFOUND)
        launch = Launch(job, [one_host(host)], 1, NO_RULES)
        slot = Numbering(job.slots, job.settings.order).first_slots[host]
        task = job.table.add_one(0, host, slot, caller.client.task, None)
        launch.own([task])

        def answered(answer: Adopted | NotAdopted) -> None:
            if isinstance(answer, NotAdopted):
                job.tasks.over(task, UNUSED, None)
                code, message = NOT_ADOPTED[answer.cause]
                caller.fail(code, message.format(asked.pid))
            else:
                job.table.set_command(task, answer.command)
                job.table.pid[task] = asked.pid
                job.journal.note_task(task)
                job.note_launch(task, 1, pack(Descriptor(SPAWNED, caller.client.task)))
                job.journal.write_state(job.state, lambda: caller.succeed(Number(task)))

        self._ask_host(caller, host, Adopt(task, asked.pid, asked.pid_namespace), answered)
