"""A rank's side of the barrier that a recovery and a move share: hold, settle and go.

A held rank runs no handler. It has settled once all of its batches are acknowledged, and says so
once. When all ranks have, no row is in flight, and the coordinator may let them go.
"""

from smpdc_mpi.flows.lifecycle import State


class Barrier:
    """Whether a rank's flows may run, and why not."""

    def __init__(self) -> None:
        self.hold: State | None = State.RECOVERING
        """Recovering, Quiescent or Paused, unless the barrier is open."""
        self.is_open = False
        self.has_new_leases = False
        """Whether the rank has applied the commit of the move that holds it."""
        self._must_settle = True

    def on_hold(self) -> None:
        self._must_settle = True
        self._enter(State.QUIESCENT)

    def on_rerouted(self) -> None:
        """The rank has sent its rows on by new leases."""
        self._must_settle = self.has_new_leases = True

    def on_all_acknowledged(self) -> bool:
        """Whether to tell the coordinator that this rank has settled."""
        must_settle, self._must_settle = self._must_settle, False
        return must_settle

    def on_go(self, paused: bool) -> None:
        self._enter(State.PAUSED if paused else None)

    def on_pause(self, paused: bool) -> None:
        """A held rank stays held, and heeds a pause when it is let go."""
        if self.hold in (None, State.PAUSED):
            self._enter(State.PAUSED if paused else None)

    def _enter(self, hold: State | None) -> None:
        self.hold, self.is_open, self.has_new_leases = hold, hold is None, False
