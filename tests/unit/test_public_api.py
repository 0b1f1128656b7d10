"""Pins what docs/compatibility.md promises. After a release these tables may only grow."""

import inspect
import json
import re
from pathlib import Path

import pytest

import tm
from tests.support import until
from tm._api.mapping import Mapping
from tm._client.where import make_where
from tm._launch.spec import Spec
from tools import reference

DOCS = Path(__file__).parents[2] / "docs"

NUMBERS = {"TM_SUCCESS": 0} | {
    f"TM_{name}": number
    for number, name in enumerate(
        "ESYSTEM ENOEVENT ENOTCONNECTED EUNKNOWNCMD ENOTIMPLEMENTED EBADENVIRONMENT ENOTFOUND "
        "BADINIT ESESSION EUSER EOWNER ENOPROC EHOOK".split(),
        17000,
    )
}
FUNCTIONS = {
    "start": "(*, name=None, **where)",
    "up": "(*, name=None, **where)",
    "submit": "(argv, *, name=None, **options)",
    "connect": "(job=None, *, allow_ended=False)",
    "jobs": "()",
    "tm_init": "(job=None)",
    "tm_finalize": "()",
    "tm_nodeinfo": "()",
    "tm_atnode": "(tid)",
    "tm_spawn": "(argv, envp, where, *, cwd=None)",
    "tm_spawn_multi": "(argv, envp, where, *, each=False, cwd=None, extra_argv=None, "
    "extra_env=None)",
    "tm_obit": "(tid)",
    "tm_obit_multi": "(tids, *, each=False)",
    "tm_kill": "(tid, sig)",
    "tm_kill_multi": "(tids, sig, *, each=False)",
    "tm_taskinfo": "(node)",
    "tm_rescinfo": "(node)",
    "tm_publish": "(name, data)",
    "tm_subscribe": "(tid, name)",
    "tm_attach": "(pid, job=None)",
    "tm_poll": "(event=None, wait=True, timeout=None)",
}
# None stands for an attribute.
CLASSES = {
    "Job": {
        "hosts": None,
        "run": "(argv, *, where=None, hosts=None, tasks=None, input=None, env=None, cwd=None, "
        "timeout=None, fail_fast=False, capture=True, text=False, check=False, **options)",
        "spawn": "(argv, *, input=None, stdin=None, capture=True, text=False, check=False, "
        "**options)",
        "map": "(commands, **options)",
        "call": "(function, args=(), kwargs=None, **options)",
        "executor": "(max_workers=None, *, initializer=None, initargs=(), retries=0, **options)",
        "copy": "(src, dest, *, collect=False, hosts=None, exclude=None, mode=None, sudo=False)",
        "status": "()",
        "processes": "()",
        "logs": "(*, rank=None, text=False)",
        "suspend": "(*, warn=None, page_out=False)",
        "resume": "()",
        "grow": "(hosts=None, *, hostfile=None, nodes=None, slots=None)",
        "shrink": "(hosts, now=False)",
        "kill": "(grace=None)",
        "wait": "(timeout=None)",
        "close": "()",
    },
    "Launch": {"poll": "()", "wait": "(timeout=None)", "lines": "()", "kill": "(grace=None)"},
    "Executor": {
        "submit": "(fn, /, *args, **kwargs)",
        "map": "(fn, *iterables, timeout=None, chunksize=1, **options)",
        "shutdown": "(wait=True, *, cancel_futures=False)",
    },
    "WorkerLost": {},
    "Command": {},
    "RunResult": {"gather": "()"},
    "TaskResult": dict.fromkeys(
        "rank host slot returncode error stdout stderr command attempts seconds".split()
    ),
    "Event": dict.fromkeys("id done error message value node parts".split()),
    "Roots": dict.fromkeys(["me", "parent", "nnodes"]),
    "Log": dict.fromkeys(["stdout", "stderr"]),
    "TMError": {},
    "TaskError": {},
    "TaskTimeout": {},
    "UsageError": {},
}
# What `**where` and `**options` are passed on to.
KEYWORDS = {
    make_where: "cluster nodes hosts hostfile exclude slots fanout host_timeout rsh python partial "
    "orphan_timeout "
    "options connect_timeout transport ports sister",
    Spec: "where hosts hostfile exclude nodes slots tasks per_host env export cwd shell bash "
    "timeout fail_fast grace output cpus_per_task gpus_per_task mpi torch leave_running "
    "mpi_protocol max_restarts spares mem_per_task pbs_env place",
    Mapping: "retries capture text check shell retry_delay max_host_failures tasks_per_item "
    "joblog resume",
}

# "=" marks a flag that takes a value.
NEW = (
    "--cluster= -N,--nodes= -w,--hosts= -x,--exclude= --hostfile= --slots= --fanout= "
    "--host-timeout= --rsh= --python= --partial --no-partial -O,--option= "
    "--connect-timeout= --transport= --ports= --sister="
)
WHERE = f"--job= {NEW}"
LAUNCH = (
    "-n,--tasks= --per-host -l,--label --label-format= -b,--gather --json -u,--unbuffered "
    "--output= --stdin= -t,--timeout= --fail-fast --grace= --export= -e,--env= -C,--chdir= --shell "
    "--mpi-protocol= "
    "--bash --cpus-per-task= --gpus-per-task= --mpi --torch --leave-running --mem-per-task= "
    "--pbs-env --place="
)
FLAGS = {
    "tm run": f"{WHERE} {LAUNCH} --max-restarts= --spares=",
    "tm shell": f"{WHERE} -a,--all --no-label -b,--gather --diff --json --window= "
    "--stop-on-failure --failed-to= --script= --stdin= -t,--timeout= --grace= --export= -e,--env= "
    "-C,--chdir=",
    "tm map": f"{WHERE} {LAUNCH} --retries= --joblog= --resume --csv= --param= --each -0,--null "
    "--comments= --keep-braces "
    "--dry-run --results= --tasks-per-item= --retry-delay= --max-host-failures=",
    "tm copy": f"{WHERE} --collect --mode= --sudo",
    "tm up": f"{NEW} --name= --orphan-timeout=",
    "tm submit": f"{NEW} {LAUNCH} --name= --orphan-timeout= --max-restarts= --spares=",
    "tm list": "-a,--all --json",
    "tm wait": "-t,--timeout=",
    "tm logs": "-f,--follow -l,--label --rank=",
    "tm kill": "--grace= --task= --rank= -s,--signal= --all-processes",
    "tm suspend": "--warn= --page-out",
    "tm resume": "",
    "tm grow": "-w,--hosts= --hostfile= -N,--nodes= --slots=",
    "tm shrink": "-w,--hosts= --now",
    "tm attach": "-w,--host= --rank=",
    "tm ps": "--json",
    "tm stack": "--rank=",
    "tm top": "-d,--delay=",
    "tm remove": "--older-than=",
    "tm doctor": WHERE,
    "tm config": "--cflags --libs --prefix",
    "tm completion": "",
    "pbs_dsh": "-c= -n= -h= -u -s -o -v",
    "tm_rsh": "-n",
}

# By their headings in docs/commands.md.
KEYS = {
    "Result": "rank host slot returncode error stdout stderr",
    "Job log entry": "command rank host slot returncode error attempts ended started seconds "
    "max_rss parameters failures",
    "Job": "id name cluster state hostlist exit_status started ended reason command hosts tasks "
    "mother scheduler_id",
    "Host": "name state slots pid address parent reason",
    "Task": "id rank host slot pid argv state returncode",
    "Process": "host task rank pid ppid state cpu elapsed rss locked command",
}
VARIABLES = (
    "TM_JOBID TM_HOST TM_HOST_INDEX TM_NUM_HOSTS TM_SLOT TM_TASK TM_RANK TM_SIZE TM_LOCAL_RANK "
    "TM_LOCAL_SIZE TM_NODEFILE"
)


def members(owner):
    return {
        name: reference.signature(member) if callable(member) else None
        for name, member in vars(owner).items()
        if not name.startswith("_")
    }


def quoted_names(text):
    return set(re.findall(r"`(?:tm\.)?(\w+)[`(]", text))


def test_names():
    assert set(tm.__all__) == {*NUMBERS, *FUNCTIONS, *CLASSES, "aio", "__version__"}
    assert set(tm.aio.__all__) == {"Job", "Launch", "connect", "start"}
    assert {name: getattr(tm, name) for name in NUMBERS} == NUMBERS


def test_signatures():
    assert {name: reference.signature(getattr(tm, name)) for name in FUNCTIONS} == FUNCTIONS
    assert {name: members(getattr(tm, name)) for name in CLASSES} == CLASSES


def test_order_of_tuples_and_kinship_of_errors():
    assert (tm.Roots._fields, tm.Log._fields) == (("me", "parent", "nnodes"), ("stdout", "stderr"))
    assert issubclass(tm.TaskTimeout, tm.TaskError)
    assert issubclass(tm.TaskError, tm.TMError)
    assert issubclass(tm.UsageError, tm.TMError) and issubclass(tm.UsageError, ValueError)


@pytest.mark.parametrize("receiver", KEYWORDS)
def test_keywords(receiver):
    parameters = inspect.signature(receiver).parameters.values()
    found = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
    assert found == set(KEYWORDS[receiver].split())


@pytest.mark.parametrize("name", ["Job", "Launch"])
def test_async_classes_have_the_same_members(name):
    twin = getattr(tm.aio, name)
    assert members(twin).keys() == CLASSES[name].keys()
    plain = {each for each in members(twin) if not inspect.iscoroutinefunction(vars(twin)[each])}
    assert plain == ({"hosts", "map"} if name == "Job" else {"poll", "lines"})


def test_flags():
    found = {
        name: {
            ",".join(action.option_strings) + "=" * (action.nargs != 0)
            for action in command._actions
            if action.option_strings and action.dest not in ("help", "version")
        }
        for name, command in reference.commands().items()
    }
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}


def test_json_keys_and_variables(world, tmp_path):
    job = world.tm("submit", "sleep", 60).stdout.strip()
    [process] = until(lambda: json.loads(world.tm("ps", job, "--json").stdout))
    live = world.record(job)
    result = json.loads(world.tm("run", "--job", job, "--json", "env").stdout)
    world.tm("map", "--job", job, "--joblog", tmp_path / "log", input="true\n")
    world.tm("kill", job)

    for record in (live, world.record(job)):
        found = {
            "Result": result,
            "Job log entry": json.loads((tmp_path / "log").read_text()),
            "Job": record,
            "Host": record["hosts"][0],
            "Task": record["tasks"][0],
            "Process": process,
        }
        assert {kind: set(found[kind]) for kind in KEYS} == {
            kind: set(keys.split()) for kind, keys in KEYS.items()
        }
    [listed] = json.loads(world.tm("list", "--json").stdout)
    assert set(listed) == set(live) - {"hosts", "tasks", "mother"}
    assert set(VARIABLES.split()) <= set(re.findall(r"^\w+", result["stdout"], re.MULTILINE))


def test_the_reference_has_all_of_it():
    attributes = [member for each in CLASSES.values() for member in each]
    names = {*NUMBERS, *FUNCTIONS, *CLASSES, *attributes, *" ".join(KEYWORDS.values()).split()}
    assert names - quoted_names((DOCS / "api.md").read_text()) == set()

    commands = (DOCS / "commands.md").read_text()
    assert set(VARIABLES.split()) - quoted_names(commands) == set()
    for heading, keys in KEYS.items():
        section = commands.partition(f"### {heading}\n")[2].partition("\n#")[0]
        first_column = " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))
        assert quoted_names(first_column) == set(keys.split())
