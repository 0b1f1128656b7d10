"""The parts of `tm map`.

parameters  where values come from: `--csv`, `--param` and `--each`
templates   how they go into a command or a path
shell_lines how they reach a shell, in variables; shell_syntax finds the places for those
demands     what the columns `tm_cpus`, `tm_gpus`, `tm_mem` and `tm_tasks` ask for
plan        the items that a command line asks for
results     the table of `--results`
progress    a sweep under way, and its summary
"""
