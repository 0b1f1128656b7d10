"""How a job's host timeout is spent."""

from __future__ import annotations

from tm._wire.status import ABANDONED_GRACE

# A host always has this long to come back, even if the silence was mother superior's own.
LAST_CHANCE = 2.0
# How long hosts wait for their planned parent to start, before they take another.
WAIT_FOR_PARENT = 2.0
# How long a parent tries a host that mother superior could link by its login instead.
FIND_WALL = 1.5
# Once one is known. Each level of the tree would otherwise cost as much again.
FIND_ANOTHER_WALL = 0.15


class Timing:
    def __init__(self, host_timeout: float, runs_at_once: bool = False) -> None:
        self.host_timeout = host_timeout
        self.wait_for_parent = 0.0 if runs_at_once else WAIT_FOR_PARENT
        self.heartbeat = host_timeout / 4
        # Sisters that start on a busy machine get this long between one joining and the next.
        self.join_patience = max(host_timeout, 10.0)
        # A link is given up before its host is, which leaves time to find another parent.
        self.link_silence = host_timeout * 0.6
        self.first_dial = max(LAST_CHANCE, host_timeout / 5) / 2
        self.longest_dial = 2 * self.first_dial
        # A host whose time has run out gets this much more, unless it has itself been found silent.
        self.overtime = self.longest_dial
        # How long a sister waits for a new parent. It allows for the news of its loss being held
        # up by another silent link on its way to mother superior.
        self.patience_for_parent = self.time_to_return(False) + self.overtime
        # By then the job has counted a stopped daemon as lost.
        self.stopped_daemon = host_timeout + LAST_CHANCE + 1
        # From a silent host's loss until its tasks are gone, unless it waits as an orphan.
        self.time_to_stop = self.patience_for_parent + LAST_CHANCE + ABANDONED_GRACE
        # A successor has to connect to every host anew, and perhaps to log in.
        self.time_to_take_over = max(host_timeout, 3 * LAST_CHANCE)

    def time_to_return(self, silent: bool) -> float:
        """How long a host has to be linked again, from the moment that its link went."""
        return max(LAST_CHANCE, self.host_timeout - (self.link_silence if silent else 0))
