"""The hot path: all that runs once for each message, item or flow.

It exists twice, behind one interface. `cython/` is compiled when the package is built, and
`python/` is its twin, which runs where nothing could be compiled or if SMPDC_PURE_PYTHON is set.
Neither knows the protocol or any rare case: for those they call the functions that they are given.
"""

import hashlib
import os
import sysconfig
from pathlib import Path

# ruff: noqa: F403

_MODULE = Path(__file__).parent / "cython" / f"compiled{sysconfig.get_config_var('EXT_SUFFIX')}"


def _is_up_to_date() -> bool:
    """Whether the module contains the digest of the sources beside it. A wheel has no sources."""
    sources = sorted(_MODULE.parent.glob("*.pyx"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    return not sources or digest.encode() in _MODULE.read_bytes()


IS_BUILT = _MODULE.exists() and _is_up_to_date()
_IS_TWIN_WANTED = os.environ.get("SMPDC_PURE_PYTHON", "0") not in ("", "0")
IS_COMPILED = IS_BUILT and not _IS_TWIN_WANTED
"""Whether the compiled core is in use, and not its slower Python version."""

if IS_COMPILED:
    from smpdc_mpi.hotpath.cython.compiled import *
else:
    from smpdc_mpi.hotpath.python import *


def slowness_notice() -> str | None:
    """One line for a job that runs the twin without having asked for it."""
    if IS_BUILT or _IS_TWIN_WANTED:
        return None
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        package = f"python{sysconfig.get_python_version()}-dev"
        cause = f"Python has no headers. Install them ({package} or {package}el), then run"
    elif _MODULE.exists():
        cause = "the compiled core was built from other sources. Run"
    else:
        cause = "the compiled core is not built for this Python. Run"
    return (
        f"Messages run at about half speed, because {cause} `uv sync --reinstall-package "
        "smpdc-mpi`, or repeat your `pip install` with `--force-reinstall --no-cache-dir`."
    )
