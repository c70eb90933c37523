"""The MPI library that mpi4py uses, loaded but not started."""

from types import ModuleType

from smpdc_mpi.flows.errors import Refused


def load_mpi() -> ModuleType:
    """`mpi4py.MPI`. Whoever needs MPI running starts it, and ends it."""
    import mpi4py

    mpi4py.rc.initialize = False
    # Finalising at exit would make a rank that crashed wait for all the others, for ever.
    mpi4py.rc.finalize = False
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise Refused(
            f"No MPI library was found ({cause}).\n"
            "On a cluster, load its MPI module. Elsewhere: pip install 'smpdc-mpi[mpich]'"
        ) from error
    return MPI
