"""Importing this makes each rank print its peak resident memory and its CPU time as it exits."""

import atexit
import re
import time
from pathlib import Path


@atexit.register
def report() -> None:
    # Unlike ru_maxrss, this is not inherited from the process that started the rank.
    peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(f"peak_bytes={int(peak_kib) << 10} cpu_s={time.process_time():.3f}")
