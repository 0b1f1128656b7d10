"""Launches: a scatter that starts tasks, and all that follows from it.

launch     what all have in common; `countdown` is its timeout, and `failures` its wording
composite  the TM calls' spawn, obit and kill
runs       `run` and `submit`, with their `restarts`; `world` sets up MPI and torch
leeway     moves a `run` to free slots
rollout    `shell`, which goes host by host
replay     stdin for hosts that start at different times, or again
sweep      `map`: its items wait in a `backlog`, and run as `attempts`
unlogged   the ends of a sweep's items, until its job log has them
pool       an executor's workers
"""
