"""`smp.checkpoint` and `smp.restore`: a task stores its state, and a later try goes on from it.

A checkpoint is the pickled state, with the positions of the random generators and the count of
what the task has made. So a resumed task draws the same numbers, and gives the same identities to
what it makes, as one that was never interrupted, whichever of its checkpoints were stored.
"""

import importlib
import io
import pickle
import random
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, cast

from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.generators import ImportedGenerators
from smpdc_mpi.flows.identity import existing_rng, rng
from smpdc_mpi.flows.permit import may_send, refuse_send, without_sends

# Storing checkpoints takes at most about this share of a task's time.
_COST_SHARE = 0.05
_LARGEST_BYTES = (1 << 32) - (1 << 28)
_RNG = "smp.rng()"

type _Generators = dict[object, Any]
"""Generator objects, by names that are the same in every process."""


def checkpoint(state: object) -> None:
    """In a task, a pool's call or `main`, offer a state from which to go on after a kill.

    About one is stored for each commit, and other calls return at once. One more is stored shortly
    before a deadline, whatever it costs; a signal or `smpdc stop` waits for none. Only the newest
    is kept, until the task returns, and only the task unpickles it. `smpdc resumable` counts a
    committed checkpoint as work.

    A retry starts from the checkpoint, which gives no tries back. A `timeout` covers a whole try,
    over all its jobs, less the work that kills have lost; a checkpoint does not extend it. With
    `--accept-changes` the new code gets the old state. If it no longer calls `smp.restore`, it
    starts over and sends again.
    """
    if not may_send():
        _refuse("smp.checkpoint")
    current.context.checkpoint(state)


def restore[T](initial: T) -> T:
    """Return the state of the last stored checkpoint, or `initial` if there is none.

    Call it once, before the first `smp.checkpoint`. In `start`, a handler, an item or an effect,
    both raise. It also sets `smp.rng()`, the generators made at import, and the global ones of
    `random`, NumPy and PyTorch (CPU) to where they were.

    Code before it runs in every try, and what that sends counts once. Code between it and the loop
    sends again, unless it tests the state.
    """
    if not may_send():
        _refuse("smp.restore")
    return cast(T, current.context.restore(initial))


def _refuse(name: str) -> None:
    if not current.context.live:
        raise RuntimeError(
            f"{name} works in a task of a running job. "
            "Run the program with `smpdc run`, or test it with smp.simulate()."
        )
    refuse_send()


class Checkpointer:
    """Decides which checkpoints to store, and turns them into bytes and back.

    Where they are kept is up to `load` and `store`, which may be replaced at any time. Each
    `Activity` that is `current.actor` counts as one try.
    """

    def __init__(
        self,
        generators: ImportedGenerators,
        now_s: Callable[[], float],
        is_wanted: Callable[[bool], bool],
        load: Callable[[], bytes | None],
        store: Callable[[bytes], None],
    ) -> None:
        """`is_wanted` says if one is to be stored now, given whether its cost allows that.

        `load` gives the current try's last checkpoint, and drops what the try has sent so far if
        there is one. `store` makes a checkpoint take effect together with what was sent before it.
        """
        self.load, self.store = load, store
        self.stored_by: object = None
        """The actor that last stored a checkpoint."""
        self._generators, self._now_s, self._is_wanted = generators, now_s, is_wanted
        self._restored_by: object = None
        self._affordable_at_s = 0.0

    def restore(self, initial: Any) -> Any:
        if self._restored_by is current.actor:
            raise RuntimeError(
                "smp.restore was called twice, but there is only one checkpoint. "
                "Call it once, and keep in the state which phase the work has reached."
            )
        self._restored_by = actor = current.actor
        if (saved := self.load()) is None:
            return initial
        file = io.BytesIO(saved)
        (actor.position, actor._made, actor._made_at), positions = pickle.load(file)
        own = self._imported() | ({_RNG: rng()} if _RNG in positions else {})
        state = _unpickled(file, own)
        _set_positions(own, positions)  # Last, since unpickling may import, seed or draw.
        return state

    def checkpoint(self, state: object) -> None:
        if self._restored_by is not current.actor:
            raise RuntimeError(
                "smp.checkpoint needs `state = smp.restore(initial)` before it. "
                "Without that, a later try would start over and repeat what this one has sent."
            )
        if self._is_wanted(self._now_s() >= self._affordable_at_s):
            self._store(state)

    def _store(self, state: object) -> None:
        import cloudpickle  # noqa: F401  # Not at the top: most programs never need it.

        began_s, actor, file = self._now_s(), current.actor, io.BytesIO()
        own = self._imported() | ({_RNG: made} if (made := existing_rng()) else {})
        pickle.dump(((actor.position, actor._made, actor._made_at), _positions(own)), file)
        _pickle(state, file, own)
        if file.tell() > _LARGEST_BYTES:
            raise ValueError(
                f"The state is too large for smp.checkpoint: {file.tell():,} bytes, of at most "
                f"{_LARGEST_BYTES:,}. Write the bulk to a new file, and keep its path in the state."
            )
        self.store(file.getvalue())
        self.stored_by = actor
        self._affordable_at_s = began_s + (self._now_s() - began_s) / _COST_SHARE

    def _imported(self) -> _Generators:
        """Each is named by the state that its import left, and a count of those with the same."""
        found: _Generators = {}
        seen = Counter[bytes]()
        for generator, (origin, _) in self._generators.seeders.items():
            if not isinstance(generator, str):
                seen[origin] += 1
                found[origin, seen[origin]] = generator
        return found


def _positions(own: _Generators) -> dict[object, Any]:
    """The states of these generators and of the process-wide ones."""
    positions = {name: _accessors(generator)[0]() for name, generator in own.items()}
    positions["random"] = random.getstate()
    if numpy := sys.modules.get("numpy.random"):
        positions["numpy"] = numpy.get_state(legacy=False)
    if torch := sys.modules.get("torch"):
        positions["torch"] = torch.get_rng_state()
    return positions


def _set_positions(own: _Generators, positions: dict[object, Any]) -> None:
    for name in own.keys() & positions.keys():
        _accessors(own[name])[1](positions[name])
    random.setstate(positions["random"])
    if state := positions.get("numpy"):
        numpy = importlib.import_module("numpy.random")
        if type(numpy.get_bit_generator()).__name__ != state["bit_generator"]:
            numpy.set_bit_generator(getattr(numpy, state["bit_generator"])())
        numpy.set_state(state)
    if "torch" in positions:
        sys.modules["torch"].set_rng_state(positions["torch"])


def _accessors(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    """The functions that get and set a generator's state in place."""
    generator = getattr(generator, "bit_generator", generator)
    if hasattr(generator, "n_children_spawned"):  # A SeedSequence.
        return lambda: generator.state, lambda state: generator.__init__(**state)
    return generator.__getstate__, generator.__setstate__


def _own_generator(name: object) -> Any:
    """Stands in a pickle for a generator that belongs to the task or to a module."""
    raise AssertionError("`_unpickled` replaces this function.")


@without_sends("A pickling hook")
def _pickle(state: object, file: io.BytesIO, own: _Generators) -> None:
    import cloudpickle

    names = {id(generator): name for name, generator in own.items()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if id(value) in names:
                return _own_generator, (names[id(value)],)
            return super().reducer_override(value)

    try:
        Pickler(file, pickle.HIGHEST_PROTOCOL).dump(state)
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            f"smp.checkpoint cannot pickle the state: {error}. Leave open files, locks and the "
            "like out of it, and make them anew after smp.restore."
        ) from error


@without_sends("A pickling hook")
def _unpickled(file: io.BytesIO, own: _Generators) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_own = (module, name) == (__name__, _own_generator.__name__)
            return own.__getitem__ if is_own else super().find_class(module, name)

    try:
        return Unpickler(file).load()
    except Exception as error:
        raise RuntimeError(
            f"smp.restore cannot unpickle the last checkpoint: {error!r}. It needs the classes "
            "and functions that the state had when it was stored: put them back."
        ) from error
