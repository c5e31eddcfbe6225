#!/bin/bash
# One task for each data file that LIST names, one a line. Results go to results/NUMBER-NAME.
# Usage: sbatch --array=1-$(grep -c . LIST) slurm/array.sbatch LIST --method cso,sfla
#SBATCH --job-name=hpcfs
#SBATCH --ntasks=16
#SBATCH --mem-per-cpu=1G
#SBATCH --time=02:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
##SBATCH --account=your-account

# module load openmpi python && source ~/hpcfs-env/bin/activate

data=$(tr -d '\r' <"$1" | grep . | sed -n "${SLURM_ARRAY_TASK_ID}p")
name=$(basename "$data")
shift

# srun must speak the protocol of the MPI library that Python loads.
pmi=$(python -m hpcfs doctor --pmi) || exit
srun --mpi="$pmi" python -m hpcfs run "$data" --out "results/$SLURM_ARRAY_TASK_ID-${name%%.*}" "$@"
code=$?

# The last task's own job id is that of the whole array, so a task is addressed by its number.
if [ "$code" = 75 ] && [ "${SLURM_RESTART_COUNT:-0}" -lt 100 ]; then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit "$code"
