"""The four ports for real (MPI, files, signals, the task process), and hwloc."""
