"""Extends a run's schema for changed code, and checks that this code can read all stored data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, cast

from msgspec import structs

from smpdc_mpi.core.records import ClassSchema, ColumnType, RunIdentity, Schema
from smpdc_mpi.flows import part_rows, rows, values
from smpdc_mpi.flows.actions import plan_being_cut
from smpdc_mpi.flows.arguments import Pickle, arguments_of, signature_of
from smpdc_mpi.flows.effects import Effect
from smpdc_mpi.flows.errors import BadValue, Unreadable
from smpdc_mpi.flows.questions import check_waiting
from smpdc_mpi.flows.rows import Row, each
from smpdc_mpi.flows.signatures import read_signature
from smpdc_mpi.flows.spec import Spec
from smpdc_mpi.flows.state import HEAD, cells_of, default_of
from smpdc_mpi.flows.targets import check_arguments, decode_target_call
from smpdc_mpi.flows.tasks import ARGUMENTS, PLAN, decoded_arguments
from smpdc_mpi.flows.values import DecodeMode
from smpdc_mpi.store import logs
from smpdc_mpi.store.snapshot import Snapshot

if TYPE_CHECKING:
    from smpdc_mpi.columns.declaration import ColumnSpec
    from smpdc_mpi.columns.messages import Parameters


def evolved(schema: Schema, specs: dict[str, Spec], has_flows: Callable[[int], bool]) -> Schema:
    """The schema with the program's new classes, fields and handlers added at the ends."""
    known = {entry.name for entry in schema.classes}
    added = [ClassSchema(name, [], [], False, {}) for name in specs if name not in known]
    classes = [*schema.classes, *added]
    handlers = dict.fromkeys(schema.handlers)
    for cls, entry in enumerate(classes):
        stored = cls < len(schema.classes) and has_flows(cls)
        if spec := specs.get(entry.name):
            if entry.name in known and spec.is_columns != (entry.columns is not None):
                was = "smp.Flow" if spec.is_columns else "smp.Columns"
                raise Unreadable(f"The run knows {entry.name} as a subclass of {was}.")
            classes[cls] = _widened(entry, spec) if stored else _schema_of(spec)
            handlers |= dict.fromkeys((cls, name) for name in spec.handlers)
        elif stored:
            raise Unreadable(f"The run holds flows of the class {entry.name}, which is gone.")
        else:
            classes[cls] = structs.replace(entry, arities={})
    return Schema(classes, list(handlers))


def fits(schema: Schema, specs: dict[str, Spec]) -> bool:
    """Whether the schema has a place for every class, field and handler as it is."""
    fields = {entry.name: _typed_fields(entry) for entry in schema.classes}
    handlers = {(schema.classes[cls].name, name) for cls, name in schema.handlers}
    return all(
        fields.get(name) == _typed_fields(_schema_of(spec))
        and {(name, h) for h in spec.handlers} <= handlers
        for name, spec in specs.items()
    )


def _typed_fields(entry: ClassSchema) -> dict[str, ColumnType | None]:
    return dict(zip_longest(entry.fields, entry.columns or ()))


def _schema_of(spec: Spec) -> ClassSchema:
    arities = {name: _arity(handler) for name, handler in spec.handlers.items()}
    fields = list(spec.defaults)
    defaults = [b""] * len(fields)
    schema = ClassSchema(spec.name, fields, defaults, bool(spec.place), arities, spec.limits)
    return _with_types(schema, cast("ColumnSpec", spec)) if spec.is_columns else schema


def _with_types(schema: ClassSchema, spec: "ColumnSpec") -> ClassSchema:
    from smpdc_mpi.columns.schema import type_of
    from smpdc_mpi.columns.table import Field

    parameters = {}
    for handler, function in spec.handlers.items():
        per_key = spec.senders.parameters[handler].per_key
        types = {name: type_of(Field(each.dtype, b"")) for name, each in per_key.items()}
        names = list(read_signature(function).parameters)[1:]
        parameters[handler] = [(name, types.get(name)) for name in names]
    return structs.replace(
        schema,
        defaults=[field.default or b"" for field in spec.defaults.values()],
        columns=list(map(type_of, spec.defaults.values())),
        parameters=parameters,
    )


def _arity(handler: Callable[..., Any]) -> tuple[int, int | None]:
    parameters = list(read_signature(handler).parameters.values())[1:]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    unlimited = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    most = sum(p.kind is not p.KEYWORD_ONLY for p in named)
    return sum(p.default is p.empty for p in named), None if unlimited else most


def _widened(entry: ClassSchema, spec: Spec) -> ClassSchema:
    if lost := [field for field in entry.fields if field not in spec.defaults]:
        raise Unreadable(f"The run holds the field {entry.name}.{lost[0]}, which is gone.")
    added = [field for field in spec.defaults if field not in entry.fields]
    defaults = [_encoded_default(spec, field) for field in added]
    fields = entry.fields + added
    new = structs.replace(_schema_of(spec), fields=fields, defaults=entry.defaults + defaults)
    if entry.columns is None:
        return new
    from smpdc_mpi.columns.schema import dtype_of

    types = _typed_fields(_schema_of(spec))
    for field, stored in zip(entry.fields, entry.columns, strict=True):
        if stored != types[field]:
            was = f"smp.{'Ragged' if stored.is_ragged else 'Column'}[{dtype_of(stored)}]"
            raise Unreadable(f"The run holds the field {entry.name}.{field} as {was}.")
    return structs.replace(new, columns=[types[field] for field in fields])


def _encoded_default(spec: Spec, field: str) -> bytes:
    if spec.is_columns:
        return spec.defaults[field].default or b""
    default = default_of(spec, field)
    try:
        return values.encode(Pickle(default) if field in spec.pickled else default)
    except BadValue as error:
        raise Unreadable(f"The default of {spec.name}.{field} cannot be stored: {error}") from None


def accepted(origin: RunIdentity, specs: dict[str, Spec], snapshot: Snapshot) -> Schema:
    """The evolved schema, once the new code has read everything that is stored."""
    try:
        schema = evolved(origin.schema, specs, partial(_has_flows, origin.schema, snapshot))
        _read_states(schema, specs, snapshot, origin.slots)
        for row in waiting_rows(snapshot):
            read_row(schema, specs, row)
        for _, data in snapshot.frames(logs.RESULTS):
            for _, is_encoded, record in each(values.unpack_rows(data)):
                if is_encoded:
                    values.decode(record)
    except Unreadable as error:
        raise Unreadable(
            f"The changed code cannot go on with {snapshot.pack_reader.disk.label}. {error}\n"
            "Nothing was changed. Put that back in the program, or use --fresh to start over."
        ) from None
    return schema


def _has_flows(schema: Schema, snapshot: Snapshot, cls: int) -> bool:
    if schema.classes[cls].columns is not None:
        return any(layer.cls == cls for layer in snapshot.layers())
    return any(snapshot.rows(cls, slot) for slot in snapshot.blocks(cls))


def waiting_rows(snapshot: Snapshot) -> Iterator[Row]:
    for some in snapshot.lanes():
        yield from each(some)


def _read_states(
    schema: Schema, specs: dict[str, Spec], snapshot: Snapshot, slot_count: int
) -> None:
    for cls, entry in enumerate(schema.classes):
        for slot in snapshot.blocks(cls) if entry.columns is None else ():
            for address, row in snapshot.rows(cls, slot).items():
                cells = cells_of(row, entry.defaults, DecodeMode.JOB)
                if specs[entry.name].cls is Effect:
                    _read_askers(cells[len(HEAD) + entry.fields.index("askers")])
                if specs[entry.name].senders.slot_of(address, slot_count) != slot:
                    raise Unreadable(f"The run holds flows of {entry.name} by its old `place`.")


@contextmanager
def _waiting_call() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise Unreadable(f"A call is waiting that no longer fits: {error}") from None


def _read_askers(askers: bytes) -> None:
    """The requests that wait for a running effect's outcome."""
    with _waiting_call():
        for plan, *_ in values.unpack_rows(askers) if askers else ():
            _read_plan(plan)


def read_row(schema: Schema, specs: dict[str, Spec], row: Row) -> None:
    code, key, argument = rows.message_of(row)
    with _waiting_call():
        check_waiting(row)
        if code >= rows.FIRST_HANDLER:
            _read_message(schema, specs, code, argument)
        elif code == rows.COLUMNS:
            _columns_parameters(schema, specs, key).check_row(argument)
        elif code == rows.ALL:
            _read_message(schema, specs, argument[0] + rows.ENCODED, argument[1])
        elif code == rows.ANSWER:
            _handler_of(schema, specs, argument[0])
        elif code in (rows.CALL, rows.IDLE, rows.TIMER):
            target, args = decode_target_call(argument[1] if code == rows.TIMER else argument)
            check_arguments(target, len(args))
        elif code in (rows.TASK, rows.EFFECT):
            _read_task(argument[PLAN], argument[ARGUMENTS])
        elif code == rows.PART:
            _read_feed(argument[0])
            for _, _, (_, part, _, cursor, *_) in part_rows.separate(row):
                for encoded in filter(None, (part, cursor)):
                    values.decode(encoded)


def _read_task(plan: bytes, arguments: Any) -> None:
    fn = _read_plan(plan)
    check_arguments(fn, len(decoded_arguments(arguments)))
    if fed := plan_being_cut(fn):
        _read_feed(fed)


def _read_plan(plan: bytes) -> Any:
    """The function of a task or effect, once the targets for its outcome have been checked."""
    fn, *targets = values.decode(plan)
    for target in filter(None, targets):
        check_arguments(target, 1)
    return fn


def _read_feed(plan: bytes) -> None:
    check_arguments(values.decode(plan)[1], 1)


def _handler_of(schema: Schema, specs: dict[str, Spec], code: int) -> tuple[str, str]:
    cls, name = schema.handlers[(code - rows.FIRST_HANDLER) // rows.FORMS]
    owner = schema.classes[cls].name
    if owner not in specs or name not in specs[owner].handlers:
        raise Unreadable(f"A message is waiting for the handler {owner}.{name}, which is gone.")
    return owner, name


def _columns_parameters(schema: Schema, specs: dict[str, Spec], code: int) -> "Parameters":
    owner, name = _handler_of(schema, specs, code)
    return cast("ColumnSpec", specs[owner]).senders.parameters[name]


def _read_message(schema: Schema, specs: dict[str, Spec], code: int, argument: Any) -> None:
    owner, name = _handler_of(schema, specs, code)
    args, kwargs = arguments_of((code - rows.FIRST_HANDLER) % rows.FORMS, argument)
    signature = signature_of(specs[owner].handlers[name])
    assert signature is not None
    try:
        signature.bind(None, *args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{owner}.{name}: {error}.") from None
    if specs[owner].cls is Effect and name == "request":
        _read_task(plan=args[1], arguments=args[0])
    if specs[owner].is_columns:
        _columns_parameters(schema, specs, code).bound(args, kwargs, None)
