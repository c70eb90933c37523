#!/bin/bash
# An LSF job that is requeued until its run has finished.
# Copy it, name your program below, activate the environment that has smpdc, and: bsub < FILE
# It follows the manual of LSF, but has never been run under LSF.
# Your site may limit how often a job is requeued. In an array, pass $index to the program.
#BSUB -J smpdc
#BSUB -n 4
#BSUB -W 60
#BSUB -r
#BSUB -Q "99"

walltime_s=3600  # The same as -W above, which counts minutes.
dir=program.run
index=${LSB_JOBINDEX#0}  # It is 0 outside an array.
dir+=${index:+.$index}   # Each element of an array has its own.
run=(run program.py --dir "$dir" --deadline $((walltime_s - 120)) --)  # Then its arguments.

# LSF drops the output of a job that it requeues.
exec >>"lsf-$LSB_JOBID${index:+.$index}.out" 2>&1
# After bkill, the ranks may commit, but no job follows.
trap 'exit 75' INT TERM
# At the time limit, every process gets SIGUSR2. The ranks commit, and mpirun must let them.
trap '' USR2
# The ranks stop by themselves. timeout is for those that hang, so that this script lives on.
timeout --foreground --kill-after=20 $((walltime_s - 90)) \
    mpirun -np "$LSB_DJOB_NUMPROC" smpdc "${run[@]}"
code=$?

# With -Q above, this exit code puts the job back into the queue.
smpdc resumable "$dir" --exit $code && exit 99
exit $code
