"""What the WHERE options ask of an offer, and the task that is launched on one."""

from __future__ import annotations

import random
from typing import Any

from tm._clusters.orchestrated.cluster import KEY_VARIABLE, sister_command
from tm._clusters.orchestrated.options import Options
from tm._clusters.where import Where
from tm._native import sister

OPTIONS = ("role", "cpus", "memory", "gpus", "image", "user", "credentials")
# Seconds from Mesos's TERM to its KILL.
KILL_GRACE = 30
# Mesos counts in thousandths.
DIGITS = 3


class Specification:
    def __init__(self, where: Where) -> None:
        options = Options("mesos", where.options, OPTIONS)
        self.role = options.text("role") or "*"
        self.user = options.text("user")
        self.credentials = options.text("credentials")
        needed = where.of_host
        # By Mesos's names.
        self.amounts = {
            "cpus": options.amount("cpus") or needed.cpus or 1,
            "mem": options.count("memory") or needed.mebibytes or 1024,
            "gpus": options.count("gpus") or needed.gpus,
        }
        self.image = options.text("image")
        self._where = where
        self._named = {name for name, _ in where.hosts or ()}
        # Mesos offers nothing on an agent with GPUs unless it is told to, and `-w` may name one.
        self.wants_gpu_agents = bool(self.amounts["gpus"] or self._named)

    def wants_agent(self, name: str) -> bool:
        return name in self._named if self._named else name not in self._where.exclude

    def lack_in(self, offer: Any) -> str | None:
        """Why a host does not fit in the offer."""
        for name, amount in self.amounts.items():
            offered = round(sum(each["scalar"]["value"] for each in _pieces(offer, name)), DIGITS)
            if offered < amount:
                return f"{offer['hostname']} offers {name} {offered:g}, not {amount:g}"
        if not _pieces(offer, "ports"):
            return f"{offer['hostname']} offers no port"
        return None

    def task(self, offer: Any, task_id: str, job: str, key: bytes) -> tuple[Any, int]:
        """Returns a TaskInfo and its sister's port."""
        ports = _pieces(offer, "ports")[0]
        free = random.choice(ports["ranges"]["range"])
        # Not the first, which an earlier job's sister may be slow to let go of.
        port = random.randint(int(free["begin"]), int(free["end"]))
        resources = [ports | {"ranges": {"range": [{"begin": port, "end": port}]}}]
        for name, amount in self.amounts.items():
            resources += _take(_pieces(offer, name), amount)
        argv = sister_command(self._where, "tm-sister" if self.image else sister.PATH, job)
        argv += ["--label", task_id, "--port", str(port)]
        # The master shows no task's command. A variable of the type SECRET would be worse: the
        # agent puts those on its executor's command line.
        variables = [{"name": KEY_VARIABLE, "value": key.hex()}]
        if self.wants_gpu_agents:
            # The sister would count all of the agent's in /dev. CUDA numbers only those granted.
            granted = ",".join(map(str, range(int(self.amounts["gpus"]))))
            variables.append({"name": "CUDA_VISIBLE_DEVICES", "value": granted})
        task = {
            "name": task_id,
            "task_id": {"value": task_id},
            "agent_id": offer["agent_id"],
            "resources": resources,
            "command": {
                "shell": False,
                "value": argv[0],
                "arguments": argv,
                "environment": {"variables": variables},
            },
            "kill_policy": {"grace_period": {"nanoseconds": KILL_GRACE * 10**9}},
        }
        if self.image:
            image = {"type": "DOCKER", "docker": {"name": self.image}}
            task["container"] = {"type": "MESOS", "mesos": {"image": image}}
        return task, port


def _pieces(offer: Any, name: str) -> list[Any]:
    """What is reserved for the role is apart from the rest, and is used first."""
    pieces = [each for each in offer.get("resources", ()) if each["name"] == name]
    return sorted(pieces, key=lambda piece: piece.get("role", "*") == "*")


def _take(pieces: list[Any], amount: float) -> list[Any]:
    """Mesos wants each piece back as it was offered, but for its size."""
    taken = []
    for piece in pieces:
        if (share := min(amount, piece["scalar"]["value"])) > 0:
            taken.append(piece | {"scalar": {"value": share}})
            amount = round(amount - share, DIGITS)
    return taken
