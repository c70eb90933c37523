#!/bin/bash
# A Slurm job that requeues itself until its run has finished. mpirun starts the ranks.
# Copy it, name your program below, activate the environment that has smpdc, and: sbatch FILE
#SBATCH --ntasks=4
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

dir=program.run
run=(run program.py --dir "$dir" --)  # The program's arguments go after the "--".

# The ranks ask Slurm when the job ends, and commit and exit ahead of that.
# Slurm's SIGTERM cuts the first wait short, so that a job that overran can still requeue.
trap : TERM
mpirun -np "$SLURM_NTASKS" smpdc "${run[@]}" &
wait $!
code=$?
trap '' TERM

# A cancelled job must stay cancelled, and Slurm itself requeues one that it preempts.
case $(squeue --noheader --jobs="$SLURM_JOB_ID" --format='%T %r') in
    RUNNING* | *TimeLimit) smpdc resumable "$dir" --exit $code && scontrol requeue "$SLURM_JOB_ID" ;;
esac
wait  # For ranks that are still committing.
exit $code
