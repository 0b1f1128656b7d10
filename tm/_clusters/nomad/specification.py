"""The Nomad job that the WHERE options ask for."""

from __future__ import annotations

import os
import re
from typing import Any

from tm._clusters.demand import Amounts
from tm._clusters.orchestrated.cluster import KEY_VARIABLE, sister_command
from tm._clusters.orchestrated.options import Options
from tm._clusters.where import Where
from tm._errors import UsageError
from tm._native import sister

OPTIONS = (
    *("namespace", "region", "datacenter", "pool", "priority", "constraint", "distinct"),
    *("driver", "image", "user", "cpu", "cores", "memory", "gpus"),
)
# The name of the group, its task and its port.
LABEL = "tm"
ROSTER_ITEM = "roster"
# A roster of whole ids would outgrow a variable (64 KiB) at 1,700 hosts.
ROSTER_ID_LENGTH = 12
NODE_NAME = "${node.unique.name}"
NANOSECONDS = 10**9
KILL_TIMEOUT = 30
LEAST_SHARED_MEBIBYTES = 1024
# What Nomad gives a task that asks for none.
DEFAULT_MEBIBYTES = 300
_MISSING_FILE = re.compile(r"not found|no such file|no module named", re.IGNORECASE)


class Specification:
    def __init__(self, where: Where, size: int) -> None:
        options = Options("nomad", where.options, OPTIONS)
        self.scope = {
            name: value
            for name in ("namespace", "region")
            if (value := options.text(name) or os.environ.get(f"NOMAD_{name.upper()}"))
        }
        self.is_distinct = options.flag("distinct") or bool(where.hosts)
        self._where = where
        self._size = size
        self._placement = {
            "Datacenters": options.every("datacenter") or ["*"],
            "NodePool": options.text("pool"),
            "Priority": options.count("priority"),
            "Constraints": _constraints(where, options),
        }
        self.driver, self._config = _driver_and_config(options)
        self._user = options.text("user")
        self._resources = _resources(options, where.of_host)
        # A container's /dev/shm is 64 MB, which NCCL and data loaders outgrow.
        shared = max(self._resources["MemoryMB"] or 0, LEAST_SHARED_MEBIBYTES)
        if self.driver in ("docker", "podman"):
            self._config["shm_size"] = shared << 20 if self.driver == "docker" else f"{shared}m"

    def explain(self, failure: str) -> str:
        """Adds what to do, if a host failed for lack of files that its driver hides."""
        if self.driver != "exec" or not _MISSING_FILE.search(failure):
            return failure
        return (
            f"{failure}; the exec driver shows a task only system folders such as /usr, and not "
            "/home or /opt: put tm-sister there and name it with --sister, "
            "or use -O driver=raw_exec"
        )

    def job(self, name: str, job: str) -> dict[str, Any]:
        group = {
            "Name": LABEL,
            "Count": self._size,
            "Networks": [{"DynamicPorts": [{"Label": LABEL}]}],
            # A host that comes back has lost its tasks, and could not rejoin.
            "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
            "Tasks": [self._task(name, job)],
        }
        return {"ID": name, "Name": name, "Type": "batch", **self._placement, "TaskGroups": [group]}

    def _task(self, name: str, job: str) -> dict[str, Any]:
        own_id = f'(printf "%.{ROSTER_ID_LENGTH}s" (env "NOMAD_ALLOC_ID"))'
        text = (
            f'{{{{ with nomadVar "nomad/jobs/{name}" }}}}'
            f"{{{{ if .{ROSTER_ITEM}.Value | regexMatch {own_id} }}}}\n"
            f"{KEY_VARIABLE}={{{{ .{KEY_VARIABLE} }}}}\n"
            "{{ end }}{{ end }}"
        )
        default = "tm-sister" if "image" in self._config else sister.PATH
        # Nomad reads the strings of a task's configuration as HCL templates.
        command, *arguments = (
            word.replace("${", "$${").replace("%{", "%%{")
            for word in sister_command(self._where, default, job)
        )
        arguments += ["--label-from", "NOMAD_ALLOC_ID"]
        arguments += ["--listen", f"${{NOMAD_IP_{LABEL}}}", "--port", f"${{NOMAD_PORT_{LABEL}}}"]
        template = {
            "EmbeddedTmpl": text,
            "DestPath": "secrets/tm.env",
            "Perms": "0600",
            "Envvars": True,
            "ChangeMode": "noop",
        }
        return {
            "Name": LABEL,
            "Driver": self.driver,
            "User": self._user,
            "Config": {**self._config, "command": command, "args": arguments},
            "Templates": [template],
            "Resources": self._resources,
            "KillSignal": "SIGTERM",  # The default for most drivers is SIGINT.
            "KillTimeout": KILL_TIMEOUT * NANOSECONDS,
        }


def _driver_and_config(options: Options) -> tuple[str, dict[str, Any]]:
    image = options.text("image")
    driver = options.text("driver") or ("docker" if image else "raw_exec")
    if driver in ("docker", "podman") and not image:
        raise UsageError(f"-O driver={driver} needs -O image=IMAGE, an image with tm-sister")
    # Sisters dial each other's addresses, which must mean the same on every node.
    return driver, {"image": image, "network_mode": "host"} if image else {}


def _constraints(where: Where, options: Options) -> list[dict[str, str]]:
    rules = [(NODE_NAME, "!=", node) for node in where.exclude]
    if where.hosts:
        rules.append((NODE_NAME, "set_contains_any", ",".join(name for name, _ in where.hosts)))
    if options.flag("distinct") or where.hosts:
        rules.append(("", "distinct_hosts", "true"))
    for attribute, value in options.pairs("constraint").items():
        rules.append((f"${{{attribute}}}", "=", value))
    return [dict(zip(("LTarget", "Operand", "RTarget"), rule, strict=True)) for rule in rules]


def _resources(options: Options, needed: Amounts) -> dict[str, Any]:
    if options.text("cpu") and options.text("cores"):
        raise UsageError("give -O cpu=MHZ or -O cores=N, not both")
    gpus = options.count("gpus") or needed.gpus
    cores = None if options.text("cpu") else options.count("cores") or needed.cpus
    memory = options.count("memory") or (
        needed.mebibytes and max(needed.mebibytes, DEFAULT_MEBIBYTES)
    )
    return {
        "CPU": options.count("cpu"),
        "Cores": cores or None,
        "MemoryMB": memory or None,
        "Devices": [{"Name": "gpu", "Count": gpus}] if gpus else None,
    }
