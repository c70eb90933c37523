from smpdc_mpi.cli import main

main()
