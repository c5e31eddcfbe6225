#!/bin/bash
# A job that requeues itself until it is done. Usage: sbatch slurm/requeue.sbatch JOB.toml --out DIR
#SBATCH --job-name=hpcfs
#SBATCH --ntasks=64
#SBATCH --mem-per-cpu=1G
#SBATCH --time=02:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
##SBATCH --account=your-account

# module load openmpi python && source ~/hpcfs-env/bin/activate

# srun must speak the protocol of the MPI library that Python loads.
pmi=$(python -m hpcfs doctor --pmi) || exit

# Two minutes before the limit, USR1 makes hpcfs leave this note, save and exit 75. The same command then resumes.
export HPCFS_STOP_NOTE="$PWD/.hpcfs-stop-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}"

# Once a rank has ended, the others get 20 seconds to end by themselves.
srun --mpi="$pmi" --kill-on-bad-exit=0 --wait=20 python -m hpcfs run "$@"
code=$?

stopped=no
case $code in
    75 | 138) stopped=yes ;; # 138: USR1 came before a rank could listen for it
    137 | 143) [ -e "$HPCFS_STOP_NOTE" ] && stopped=yes ;; # with no note, it was a crash or a lack of memory
esac
rm -f "$HPCFS_STOP_NOTE"

if [ "$stopped" = yes ] && [ "${SLURM_RESTART_COUNT:-0}" -lt 100 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
