"""Receipts: the outcomes of finished effects, kept until a commit has taken them in.

A receipt is a fact, whichever job wrote it: it counts once its run, key and request digest match.
Losing one costs a repeat of its effect, which the resource must bear anyway.
"""

import hashlib
from collections import defaultdict
from contextlib import suppress

from smpdc_mpi.flows.keys import Address
from smpdc_mpi.flows.values import pack_rows
from smpdc_mpi.store.disk import Disk, discard, read

_FOLDER = "receipts"


def request_id(run: str, address: Address, digest: bytes) -> str:
    return hashlib.sha256(pack_rows([run, address, digest])).hexdigest()


def _check(request: str, outcome: bytes) -> bytes:
    return hashlib.sha256(request.encode() + outcome).digest()


def write(disk: Disk, request: str, token: int, outcome: bytes) -> None:
    """Not synced: the commit that follows is what makes an outcome durable."""
    with suppress(FileExistsError):
        name = f"{_FOLDER}/{request}.{token}"
        disk.write(name, [_check(request, outcome), outcome], durable=False)


def listed(disk: Disk) -> dict[str, list[int]]:
    """The tokens under which each request has a receipt."""
    found: defaultdict[str, list[int]] = defaultdict(list)
    for name in disk.names(_FOLDER):
        request, _, token = name.partition(".")
        if token.isdecimal():
            found[request].append(int(token))
    return found


def outcome(disk: Disk, request: str, tokens: list[int]) -> bytes | None:
    for token in tokens:
        with suppress(FileNotFoundError):
            data = read(disk, f"{_FOLDER}/{request}.{token}")
            if data[:32] == _check(request, data[32:]):
                return data[32:]
    return None


def remove(disk: Disk, request: str, tokens: list[int]) -> None:
    for token in tokens:
        discard(disk, f"{_FOLDER}/{request}.{token}")


def sweep(disk: Disk, token: int) -> None:
    """For a finished run. A higher token would be a later job's."""
    for request, tokens in listed(disk).items():
        remove(disk, request, [each for each in tokens if each <= token])
