"""A handler's receiving side turns the argument of a row into a call of the user's method."""

import inspect
import linecache
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count
from typing import Any

from smpdc_mpi.core.counts import ErrorGroup
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.arguments import Call, arguments_of, decode_call
from smpdc_mpi.flows.comparisons import Comparisons, Name, comparisons_of
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.guards import ChangedByGuard, Guard, guard_of, watched
from smpdc_mpi.flows.keys import Address
from smpdc_mpi.flows.own_handlers import end_handling
from smpdc_mpi.flows.permit import take_back, withhold
from smpdc_mpi.flows.signatures import read_signature
from smpdc_mpi.flows.stand_in import StandIn, Unordered, kind_of
from smpdc_mpi.program.handler_codes import HandlerCodes
from smpdc_mpi.program.user_errors import USER_ERRORS, format_call, printable, reraise_if_internal
from smpdc_mpi.runtime.actors.table import FlowTable

type Shape = tuple[int, tuple[str, ...]]
"""How many positional arguments a guard is called with, and which keywords."""


def caller(function: Callable[..., object], form: int) -> Callable[[Any, Any], object]:
    """What calls `function` with a flow and with a row's argument of this form."""

    def spread(flow: Any, arguments: Any) -> object:
        # A call with `*` leaves the interpreter's fast path, so the usual counts are written out.
        match len(arguments):
            case 0:
                return function(flow)
            case 2:
                return function(flow, arguments[0], arguments[1])
            case 3:
                return function(flow, arguments[0], arguments[1], arguments[2])
        return function(flow, *arguments)

    def decode(flow: Any, argument: Any) -> object:
        args, kwargs = decode_call(argument if form == rows.ENCODED else argument[1])
        return function(flow, *args, **kwargs)

    return {rows.ONE: function, rows.MANY: spread}.get(form, decode)


def returned_a_value(handler: str) -> TypeError:
    return TypeError(
        f"The handler {handler} returned a value, which nobody would get. Pass it to a target or "
        "to smp.emit, or send the message with smp.ask. If this is a helper, begin its name with "
        "an underscore."
    )


class Handler:
    """One handler of a flow class, for the rows that hold its arguments in one form."""

    def __init__(self, table: FlowTable, name: str, form: int) -> None:
        self.table = table
        self.form = form
        self.name = f"{table.spec.name}.{name}"
        self._short_name = name
        self.function = table.spec.handlers[name]
        self.guard = guard_of(self.function)
        self.call = caller(self.function, form)
        if self.guard:
            self._signature = read_signature(self.function)
            self._parameters = len(self._signature.parameters) - 1
            self._test = self._tester(self.guard)

    def is_stale(self, address: Address, argument: Any) -> bool:
        """Whether this is a copy of a message to all, for a flow that has closed since."""
        if self.form != rows.COPY:
            return False
        flow = self.table.get(address)
        return flow is None or bool(flow._generation != argument[0])

    def test_guard(self, flow: Any, argument: Any) -> bool:
        args, kwargs = self._guard_arguments(argument)
        return self.call_guard(flow, args, kwargs)

    @cached_property
    def comparisons(self) -> Comparisons | None:
        """How the guard uses its arguments, if its messages can be indexed."""
        return comparisons_of(self.guard.test) if self.guard else None

    def compared_argument(self, argument: Any) -> tuple[Shape, Any]:
        """The shape of the guard's call, and the argument that it compares, or else None."""
        if not self.comparisons:
            return (0, ()), None
        try:
            args, kwargs = self._guard_arguments(argument)
        except USER_ERRORS as error:  # The test of this message will raise it again.
            reraise_if_internal(error)
            return (0, ()), None
        name, position, _ = self.comparisons
        is_positional = position is not None and position < len(args)
        value = args[position or 0] if is_positional else kwargs.get(name)
        return (len(args), tuple(kwargs)), value

    def refuses(self, address: Address, shape: Shape, stand_in: StandIn) -> bool:
        """Whether the guard is false, without an error, for a stand-in as its compared argument."""
        assert self.comparisons is not None
        name, position, left_names = self.comparisons
        current.actor = flow = self.table.find(address)
        if any(kind_of(self._look_up(flow, each)) is None for each in left_names):
            raise Unordered
        args: list[Any] = [None] * shape[0]
        kwargs: dict[str, Any] = dict.fromkeys(shape[1])
        if position is not None and position < len(args):
            args[position] = stand_in
        else:
            kwargs[name] = stand_in
        try:
            return not self.call_guard(flow, args, kwargs)
        except (ChangedByGuard, Unordered):
            raise
        except USER_ERRORS as error:
            reraise_if_internal(error)
            return False
        finally:
            if current.handling is not None:
                end_handling()

    def _look_up(self, flow: Any, name: Name) -> Any:
        """What the guard would find under a name. A property is returned, and not called."""
        assert self.guard is not None
        if name[0] == "global":
            return self.guard.test.__globals__.get(name[1], NotImplemented)
        if name[1] in self.table.spec.defaults:
            return getattr(flow, name[1], NotImplemented)
        return inspect.getattr_static(flow, name[1], NotImplemented)

    def _guard_arguments(self, argument: Any) -> Call:
        args, kwargs = arguments_of(self.form, argument)
        if kwargs or len(args) < self._parameters:
            bound = self._signature.bind(None, *args, **kwargs)
            bound.apply_defaults()
            return bound.args[1:], bound.kwargs
        return args, kwargs

    def call_guard(self, flow: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        held = withhold("A guard")
        try:
            return self._test(flow, args, kwargs)
        finally:
            if held:
                take_back()

    def _tester(self, guard: Guard) -> Callable[..., bool]:
        test, row_of = watched(guard, self.name, self.table.spec.defaults), self.table.layout.row
        tests = count(1)

        def test_and_compare(flow: Any, *call: Any) -> bool:
            # A state may be large, so only the tests number 1, 2, 4, 8 ... compare all of it.
            if next(tests).bit_count() > 1:
                return test(flow, *call)
            before, result = row_of(flow), test(flow, *call)
            if row_of(flow) != before:
                raise ChangedByGuard(self.name, "the state of its flow")
            return result

        return test_and_compare if guard.stores else test

    def format_call(self, address: Address, argument: Any) -> str:
        name = f"{self.table.spec.label(address)}.{self._short_name}"
        try:
            return format_call(name, *arguments_of(self.form, argument))
        except USER_ERRORS:
            return f"{name}(...)"

    def blocked(self, address: Address) -> ErrorGroup:
        """The report on a flow that waits for this handler's guard."""
        assert self.guard is not None
        code = getattr(self.guard.test, "__code__", None)
        line = linecache.getline(code.co_filename, code.co_firstlineno).strip() if code else ""
        spec, flow = self.table.spec, self.table.get(address)
        fields = {name: getattr(flow, name, None) for name in spec.defaults}
        return ErrorGroup(
            "blocked",
            printable(f"{self.name} waits for {line or self.guard.test}"),
            printable(spec.label(address)),
            f"Its state: {format_call(spec.name, (), fields)}",
        )


def handlers_of(handler_codes: HandlerCodes, tables: dict[int, FlowTable]) -> dict[int, Handler]:
    return {
        code + form: Handler(tables[cls], name, form)
        for cls in tables
        for name, code in handler_codes.codes[cls].items()
        for form in range(rows.FORMS)
    }
