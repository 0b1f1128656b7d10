"""Slurm: a job step holds a sister on each node, so no later launch touches the controller.

allocation   what the job has, from its variables
gpus         getting all of each node's GPUs, and dividing them as srun would
output       the files that take a batch job's output
step         the srun that starts sisters, and what its messages mean
cluster      steps inside an allocation, and sbatch outside one
"""

from tm._clusters.slurm.cluster import Slurm

CLUSTER = Slurm
