"""References: the sending half of a flow class.

Each class gets a reference type with one method for each handler. The hot path makes the methods.
"""

from __future__ import annotations

import inspect
import operator
import reprlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from smpdc_mpi.flows import rows
from smpdc_mpi.flows.arguments import encode_call, pickled_parameters
from smpdc_mpi.flows.context import current, refuse_outside
from smpdc_mpi.flows.generated import compiled
from smpdc_mpi.flows.key_sets import KeySet, key_set
from smpdc_mpi.flows.keys import Address, address_of, key_of, plain_key, slot_of
from smpdc_mpi.flows.permit import may_send, refuse_send, take_back, withhold
from smpdc_mpi.flows.rows import DEFAULT_SLOTS, Rows
from smpdc_mpi.flows.sending import Sending
from smpdc_mpi.flows.signatures import read_signature
from smpdc_mpi.flows.values import SCALARS
from smpdc_mpi.hotpath import ReferenceBase, Sends, at_function

if TYPE_CHECKING:
    from smpdc_mpi.flows.spec import Spec


class _Addressee:
    """The base of all kinds of reference. It explains a call of a handler that is not there."""

    __slots__ = ()
    _spec: ClassVar[Spec]

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getattr__(self, name: str) -> NoReturn:
        spec = self._spec
        if name == "close":
            raise AttributeError(
                f"A flow closes itself. Give {spec.name} a handler that calls self.close()."
            )
        handlers = ", ".join(spec.handlers) or "none"
        raise AttributeError(
            f"{spec.name} has no handler {name!r}. Its handlers are its public methods: {handlers}."
        )


class Reference(ReferenceBase, _Addressee):
    """A reference to one flow, as `X.at(key)` returns it."""

    __slots__ = ()

    @property
    def key(self) -> Any:
        return key_of(self._address)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._address == self._address

    def __hash__(self) -> int:
        return hash(self._address)

    def __repr__(self) -> str:
        return self._spec.label(self._address)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("at", self.key), (self._spec.cls,)


class Everyone(_Addressee):
    """A reference to all flows of a class, as `X.all()` returns it."""

    __slots__ = ()

    def _mask_and_cells(self) -> tuple[bytes, tuple[Any, ...]]:
        """What stands for these flows in a row of the running job."""
        slot_count = self._spec.senders.slot_count
        return ((1 << slot_count) - 1).to_bytes(max(slot_count // 8, 2), "little"), ()

    def __repr__(self) -> str:
        return f"{self._spec.name}.all()"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("all"), (self._spec.cls,)


class Several(Everyone):
    """A reference to the flows with some keys, as `X.over(keys)` returns it."""

    __slots__ = ("_key_set", "_keys", "_slot_count")

    def __init__(self, keys: Iterable[Any]) -> None:
        self._keys = self._part(keys).keys

    def _part(self, keys: Iterable[Any]) -> KeySet:
        senders = self._spec.senders
        self._key_set = key_set(keys, senders.slot_of, senders.slot_count)
        self._slot_count = senders.slot_count
        return self._key_set

    def _mask_and_cells(self) -> tuple[bytes, tuple[Any, ...]]:
        """One that was made as the program was imported did not know the run's slots."""
        if self._slot_count != self._spec.senders.slot_count:
            self._part(self._keys)
        return self._key_set.mask, self._key_set.cells

    def __repr__(self) -> str:
        return f"{self._spec.name}.over({reprlib.repr(self._keys)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("over", self._keys), (self._spec.cls,)


class _Unbound:
    """Stands for the routes of a class that no running program knows, and refuses each send."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __len__(self) -> int:
        return DEFAULT_SLOTS

    def __getitem__(self, slot: int) -> NoReturn:
        if not current.context.live:
            refuse_outside()
        raise RuntimeError(
            f"The flow class {self._name} was not there when the program was loaded. "
            "Define it at a module's top level, and import it at the top of the program."
        )


class Senders:
    """Makes one class's references, and points them at the buffers of the running job."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._codes: dict[str, int] = {}
        self._sends = Sends(refuse_send)
        self._unbound = _Unbound(spec.name)
        self.bind(self._codes, self._unbound)
        self._members = shared = {"__slots__": (), "_spec": spec} | {
            name: self._not_a_handler(name) for name in spec.defaults
        }
        self._sendings = sendings = {name: self._sending(name) for name in spec.handlers}
        to_one = {name: self._sends.method(each) for name, each in sendings.items()}
        to_all = {name: self._sender_to_all(name) for name in sendings}
        self.everyone: Everyone = type(spec.name, (Everyone,), shared | to_all)()
        self.several: type[Several] = type(spec.name, (Several,), shared | to_all)
        self.slot_of: Callable[[Address, int], int] = self._placed_slot if spec.place else slot_of
        reference: type[Reference] = type(spec.name, (Reference,), shared | to_one)
        self.at: Callable[..., Any] = at_function(reference, plain_key, address_of, self.slot_of)

    def bind(self, codes: dict[str, int], routes: list[Rows] | _Unbound) -> None:
        """`codes` are the handlers' first codes; `routes[slot]` is where a slot's messages go."""
        self._codes, self._routes, self.slot_count = codes, routes, len(routes)
        self._sends.bind(codes, routes)

    def unbind(self) -> None:
        if self._routes is not self._unbound:
            self.bind(self._codes, self._unbound)

    def over(self, keys: Iterable[Any]) -> Several:
        if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            name = self._spec.name
            raise TypeError(
                f"{name}.over takes a range or collection of keys, not {reprlib.repr(keys)}. "
                f"For one flow, write {name}.at(key)."
            )
        return self.several(keys)

    def encode(
        self, to: _Addressee, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[int, bytes]:
        """Check a call of a handler. Returns the handler's first code, and the arguments."""
        return self.checked_code(to, name, args, kwargs), self._sendings[name].encode(args, kwargs)

    def checked_code(
        self, to: _Addressee, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> int:
        if not may_send():
            refuse_send()
        self._sendings[name].check(to, *args, **kwargs)
        self._routes[0]  # Refuses a class that is not bound.
        return self._codes[name]

    def checked_combine(self, to: Reference | Everyone, combine: Any) -> Any:
        """What folds the answers to a question."""
        if combine is not None and isinstance(to, Reference):
            raise TypeError(
                f"{to!r} gives one answer, so there is nothing to combine. "
                f"Leave `combine` out, or ask {self._spec.name}.over(keys)."
            )
        return combine

    def _placed_slot(self, address: Address, slot_count: int) -> int:
        assert self._spec.place is not None
        held = withhold("The `place` of a flow class")
        try:
            number = self._spec.place(key_of(address))
        finally:
            if held:
                take_back()
        try:
            return operator.index(number) % slot_count
        except TypeError:
            raise TypeError(
                f"The `place` of {self._spec.name} must return an integer, not {number!r}."
            ) from None

    def _sending(self, name: str) -> Sending:
        handler = self._spec.handlers[name]
        parameters = list(read_signature(handler).parameters.values())
        pickles = bool(pickled_parameters(handler))
        is_plain = not pickles and all(map(_is_plain, parameters[1:]))
        return Sending(
            name,
            tuple(each.name for each in parameters[1:]) if is_plain else None,
            tuple(each.default for each in parameters[1:] if each.default is not each.empty),
            self._checker(name, parameters),
            partial(encode_call, handler, skip=1),
            pickles,
        )

    def _checker(self, name: str, parameters: list[inspect.Parameter]) -> Callable[..., None]:
        bare = [
            p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else None)
            for p in parameters
        ]
        made: dict[str, Any] = {}
        exec(compiled(f"def check{inspect.Signature(bare)}: pass"), made)
        check: Callable[..., None] = made["check"]
        check.__module__ = self._spec.cls.__module__
        given = [p for p in parameters if p.default is not p.empty]
        check.__defaults__ = tuple(p.default for p in given if p.kind is not p.KEYWORD_ONLY)
        check.__kwdefaults__ = {p.name: p.default for p in given if p.kind is p.KEYWORD_ONLY}
        check.__name__, check.__qualname__ = name, f"{self._spec.name}.{name}"
        return check

    def _sender_to_all(self, name: str) -> Callable[..., None]:
        def send(to: Everyone, /, *args: Any, **kwargs: Any) -> None:
            argument: tuple[Any, ...] = self.encode(to, name, args, kwargs)
            mask, cells = to._mask_and_cells()
            if cells:
                argument += (None, *cells)
            if mask:
                current.context.post(rows.ALL, mask, argument, rows.weight_bytes(argument))

        send.__name__ = name
        return send

    def _not_a_handler(self, field: str) -> property:
        def refuse(*_: object) -> NoReturn:
            raise TypeError(
                f"{self._spec.name}.{field} is a field, and a reference only sends messages. "
                "Send one to a handler that changes the field or passes it to a target, "
                f"or read it in `finish` with run.states({self._spec.name})."
            )

        return property(refuse, refuse)


def _is_plain(parameter: inspect.Parameter) -> bool:
    return (
        parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        and (parameter.default is parameter.empty or type(parameter.default) in SCALARS)
        # A generated sender keeps the names with a leading underscore for itself.
        and (parameter.name == "_" or not parameter.name.startswith("_"))
    )
