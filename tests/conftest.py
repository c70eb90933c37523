import os
import signal
import sys

import pytest
from desk import Desk
from jobs import Shell

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Hundreds of processes start, and each would compile the package and its libraries again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    before = set(sys.modules)
    yield Desk(tmp_path)
    for name in set(sys.modules) - before:
        found = object.__getattribute__(sys.modules[name], "__dict__")
        if str(tmp_path) in f"{found.get('__file__')}{found.get('__spec__')}":
            del sys.modules[name]
