"""`smpdc send`: adds a message to a run's inbox."""

import ast
import io
import sys
import time
import tokenize
import warnings
from pathlib import Path
from typing import Any

import click

from smpdc_mpi.cli import options
from smpdc_mpi.core.records import ClassSchema, RunIdentity
from smpdc_mpi.flows.errors import BadValue, Refused
from smpdc_mpi.flows.keys import address_of, plain_key
from smpdc_mpi.flows.spec import BUILT_IN, label
from smpdc_mpi.host.clock import RealClock
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.runtime.control.exit_messages import counted
from smpdc_mpi.store import inbox

_FIRST_COMMIT_S = 10.0


# Otherwise an argument such as -5 would be taken for an option, and -high for -h.
@click.command(context_settings={"allow_interspersed_args": False})
@options.directory
@click.argument("flow", metavar="CLASS[:KEY]")
@click.argument("handler")
@click.argument("arguments", metavar="[ARGS]", nargs=-1)
def send(directory: Path, flow: str, handler: str, arguments: tuple[str, ...]) -> None:
    """Add one message, durably, to a live or ended run.

    The next `run` of an ended run handles it. KEY and ARGS are Python literals, or else text.
    A byte string is typed "b'ACGT'". While the message waits, `run --fresh` resumes the run, unless
    the program or its arguments differ: then it discards the run and the message.
    """
    if arguments[:1] == ("--",):
        arguments = arguments[1:]
    disk = RealDisk(directory)
    origin, running = owner_of(disk)
    schema, key = find_flow(origin, flow, may_be_several=True)
    _check_call(schema, handler, len(arguments))
    given = [literal(each) for each in arguments]
    if schema.columns is not None:
        from smpdc_mpi.cli.column_calls import check_values

        check_values(schema, handler, len(key) if type(key) is list else 1, given)
    try:
        message = inbox.message(schema.name, key, handler, given)
    except BadValue as error:
        raise Refused(f"An argument cannot be sent: {error}") from None
    inbox.append(disk, RealClock().nonce(), origin.run, message)
    # A job may end before it has looked again.
    who = (
        "The running job handles it, or else the next." if running else "The next `run` handles it."
    )
    if type(key) is list:
        whom = f"each of {counted(len(key), 'key')} of {schema.name}"
    else:
        whom = label(schema.name, address_of(key))
    click.echo(f"Stored a message for {whom}. {who}", err=True)


def literal(text: str) -> Any:
    """The text's value if all of it is a Python literal, or else the text."""
    sys.set_int_max_str_digits(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
            # Only if need be: each token copies its line, so a long list of keys takes minutes.
            lines = io.StringIO(text if "#" in text else "")
            tokens = list(tokenize.generate_tokens(lines.readline))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, tokenize.TokenError):
        return text
    # Python would drop the end of "12 # of 20".
    has_comment = any(token.type == tokenize.COMMENT for token in tokens)
    return text if has_comment or value is ... else value


def find_class(origin: RunIdentity, name: str) -> ClassSchema:
    schemas = {s.name: s for s in origin.schema.classes if not s.name.startswith(BUILT_IN)}
    if name not in schemas:
        raise Refused(f"The run has no flow class {name}. It has: {', '.join(schemas) or 'none'}.")
    return schemas[name]


def find_flow(
    origin: RunIdentity, text: str, may_be_several: bool = False
) -> tuple[ClassSchema, Any]:
    """The class and key that `X` or `X:KEY` names. Only columns can have a list of keys."""
    name, colon, key = text.partition(":")
    schema, given = find_class(origin, name), literal(key) if colon else None
    if schema.columns is not None:
        from smpdc_mpi.cli.column_calls import checked_keys  # Only columns need NumPy.

        return schema, checked_keys(name, given, may_be_several)
    try:
        return schema, plain_key(given)
    except TypeError as error:
        raise Refused(f"{error} For text, put it in quotes: \"{name}:'{key}'\".") from None


def owner_of(disk: RealDisk) -> tuple[RunIdentity, bool]:
    """The run's identity once its `start` is committed, and whether a job is running.

    A message to a run whose `start` may yet be thrown away would be thrown away with it.
    """
    give_up_s = time.monotonic() + _FIRST_COMMIT_S
    while (status := status_of(disk)).head.starts_afresh:
        if status.state != "running" and status.head.owner:
            break
        if status.state != "running" or time.monotonic() > give_up_s:
            raise Refused(f"{disk.label} has not committed its `start` yet. Send it after that.")
        time.sleep(0.05)
    return status.origin, status.state == "running"


def _check_call(schema: ClassSchema, handler: str, count: int) -> None:
    if handler not in schema.arities:
        known = ", ".join(schema.arities) or "none"
        raise Refused(f"{schema.name} has no handler {handler}. Its handlers are: {known}.")
    least, most = schema.arities[handler]
    if most is not None and least > most:
        raise Refused(f"{schema.name}.{handler} needs keyword arguments, which `send` cannot give.")
    if count < least or (most is not None and count > most):
        span = "" if least == most else "at least " if most is None else f"{least} to "
        takes = span + counted(least if most is None else most, "argument")
        raise Refused(f"{schema.name}.{handler} takes {takes}, not {count}.")
