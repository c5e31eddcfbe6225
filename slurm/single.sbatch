#!/bin/bash
# One job. Usage: sbatch slurm/single.sbatch JOB.toml --out DIR   (or any arguments of `hpcfs run`)
# If it runs out of time it saves and stops; submit the same line again to go on.
#SBATCH --job-name=hpcfs
#SBATCH --ntasks=64
#SBATCH --mem-per-cpu=1G
#SBATCH --time=02:00:00
#SBATCH --signal=USR1@120
##SBATCH --account=your-account

# module load openmpi python && source ~/hpcfs-env/bin/activate

# srun must speak the protocol of the MPI library that Python loads.
pmi=$(python -m hpcfs doctor --pmi) || exit

# Once a rank has ended, the others get 20 seconds to end by themselves.
srun --mpi="$pmi" --kill-on-bad-exit=0 --wait=20 python -m hpcfs run "$@"
