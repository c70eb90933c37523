#!/bin/bash
# A PBS job that submits itself again until its run has finished.
# Copy it, name your program below, activate the environment that has smpdc, and: qsub FILE
# Put all options here: those on qsub's command line do not reach the next job.
# It follows the manual of OpenPBS, but has never been run under PBS.
# Your site must allow qsub from a compute node.
# In an array, pass $index to the program. Later jobs are plain ones, which qdel of the array misses.
# PBS sets OMP_NUM_THREADS to NCPUS, so that value is not taken for your choice. Pass --cpus-per-rank,
# or export another count.
#PBS -N smpdc
#PBS -l select=1:ncpus=4:mpiprocs=4
#PBS -l walltime=01:00:00
#PBS -S /bin/bash
#PBS -j oe
#PBS -r y
#PBS -V

walltime_s=3600  # The same as above.
dir=program.run
index=${PBS_ARRAY_INDEX:-$SMPDC_ARRAY_INDEX}
dir+=${index:+.$index}  # Each element of an array has its own.
run=(run program.py --dir "$dir" --deadline $((walltime_s - 120)) --)  # Then its arguments.

cd "$PBS_O_WORKDIR" || exit
# After qdel, the ranks may commit, but no job follows.
trap 'exit 75' TERM
# The ranks stop by themselves. timeout is for those that hang, so that this script lives on.
timeout --foreground --kill-after=20 $((walltime_s - 90)) \
    mpirun -np "$(wc -l <"$PBS_NODEFILE")" smpdc "${run[@]}"
code=$?

smpdc resumable "$dir" --exit $code || exit $code
# Only operators may use qrerun. An element of an array goes on as a plain job, with its index.
for pause_s in 1 2 4 8 15 30 0; do
    sed '/^#PBS  *-J/d' "$0" | SMPDC_ARRAY_INDEX=$index qsub && break
    echo "qsub failed. If no job follows, submit the script again." >&2
    sleep $pause_s
done
exit $code
