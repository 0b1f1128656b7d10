"""What the ranks of `--mpi` and `--torch` are told, so that they find one another."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from tm._mother.job import Job
from tm._variables import WORLD_PREFIX
from tm._wire.launch import Program, Range, Rules, World
from tm._wire.placement import process_mapping

PMI1 = {
    "PMI_RANK": "{rank}",
    "PMI_SIZE": "{size}",
    "MPI_LOCALRANKID": "{local_rank}",
    "MPI_LOCALNRANKS": "{local_size}",
}
# What libpmix would tell its clients, had it been started yet. Each version looks under the name
# of the newest wire format that it knows, and every later server still speaks the older ones.
PMIX = {
    "PMIX_RANK": "{rank}",
    **{f"PMIX_SERVER_URI{n}": "tm.0;tcp4://127.0.0.1:{pmix_port}" for n in (2, 21, 3, 4, 41)},
    "PMIX_SERVER_TMPDIR": "{pmix_folder}",
    "PMIX_SYSTEM_TMPDIR": "{pmix_folder}",
    "PMIX_HOSTNAME": "{host}",
    "PMIX_SECURITY_MODE": "native",
    "PMIX_GDS_MODULE": "hash",
    "PMIX_BFROP_BUFFER_TYPE": "PMIX_BFROP_BUFFER_NON_DESC",
    # Of an enclosing srun's or mpirun's server.
    "PMIX_VERSION": None,
    # The first rank waits for the server to start, and would give up after 4 s.
    "PMIX_MCA_ptl_base_handshake_wait_time": "3600",
    # Open MPI 4 runs each rank alone, unless it knows the launcher or is kept from looking.
    "OMPI_MCA_schizo": "ompi",
    "OMPI_MCA_ess": "pmi",
}
PMIX_DEFAULTS = {
    # Binding is tm's business.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_orte_externally_bound": "1",
    # As under mpirun, ranks that share a CPU yield it while they wait.
    "OMPI_MCA_mpi_oversubscribe": "{is_crowded}",
}
# Open MPI names its shared memory by machine and local rank, which `local` hosts have in common.
PMIX_ON_ONE_MACHINE = {
    f"OMPI_MCA_{part}_backing_directory": "{pmix_folder}"
    for part in ("btl_vader", "btl_sm", "osc_sm", "osc_rdma")
}
# MPICH refuses to guess when it is offered both.
MPICH_PROTOCOL = {"auto": "1", "pmi1": "1", "pmix": "x"}

TORCH = {
    **dict.fromkeys(("RANK", "ROLE_RANK"), "{rank}"),
    **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), "{size}"),
    "LOCAL_RANK": "{local_rank}",
    "LOCAL_WORLD_SIZE": "{local_size}",
    "GROUP_RANK": "{host_rank}",
    # Rank 0 is to make the store itself.
    "TORCHELASTIC_USE_AGENT_STORE": "False",
    # Older Lightning would take this for a launch by srun, and look for ranks that are not there.
    "SLURM_NTASKS": None,
}
TORCH_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
    "TORCHELASTIC_ERROR_FILE": "",
    "TORCHELASTIC_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
}

Variables = dict[str, "str | None"]


def with_world(
    program: Program, job: Job, rules: Rules, hosts: Sequence[int], port: int, restarts: int = 0
) -> Program:
    """`hosts` has each rank's. `port` is a free one on the first of them, for torch."""
    sizes = Counter(hosts)
    world = World(
        _ranges(list(sizes)),
        process_mapping(hosts),
        rules.mpi in ("auto", "pmi1"),
        rules.mpi in ("auto", "pmix"),
        # libpmix believes any user id that a client claims, so strangers must not guess this.
        WORLD_PREFIX + os.urandom(16).hex(),
        job.settings.cluster == "local" and len(sizes) > 1,
    )
    # From the weakest: the host's own variables replace the first, and `-e` the second.
    defaults: Variables = {}
    usual: Variables = {}
    fixed: Variables = {}
    if rules.mpi:
        usual["MPIR_CVAR_PMI_VERSION"] = MPICH_PROTOCOL[rules.mpi]
        fixed |= PMI1 if world.has_pmi1 else dict.fromkeys((*PMI1, "PMI_FD"))
    if world.has_pmix:
        defaults |= PMIX_DEFAULTS
        fixed |= PMIX | {"PMIX_NAMESPACE": world.pmix_name}
        fixed |= PMIX_ON_ONE_MACHINE if world.is_on_one_machine else {}
    if rules.torch:
        defaults |= TORCH_DEFAULTS | ({"OMP_NUM_THREADS": "1"} if len(sizes) < len(hosts) else {})
        usual |= {
            "MASTER_ADDR": job.membership.tree.best_ip(hosts[0]),
            "MASTER_PORT": str(port),
            "ROLE_NAME": "default",
            "TORCHELASTIC_RUN_ID": job.settings.id,
        }
        fixed |= TORCH | {
            "GROUP_WORLD_SIZE": str(len(sizes)),
            "TORCHELASTIC_RESTART_COUNT": str(restarts),
            "TORCHELASTIC_MAX_RESTARTS": str(rules.restarts or 0),
        }
    return program.replace(
        defaults=program.defaults + _block(defaults),
        variables=_block(usual) + program.variables,
        variable_templates=program.variable_templates + _block(fixed),
        options=program.options.replace(world=world),
    )


def _block(variables: Variables) -> bytes:
    entries = (name if value is None else f"{name}={value}" for name, value in variables.items())
    return "".join(f"{entry}\0" for entry in entries).encode()


def _ranges(hosts: Sequence[int]) -> list[Range]:
    ranges: list[Range] = []
    for host in hosts:
        first = ranges.pop().first if ranges and ranges[-1].end == host else host
        ranges.append(Range(first, host + 1))
    return ranges
