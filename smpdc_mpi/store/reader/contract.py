"""A flow's contract, resolved from its class, slot, lease and pack. No message carries it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec import structs
from xxhash import xxh3_64_hexdigest

from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.placement import suits
from smpdc_mpi.core.records import Block, ClassSchema, Commit, Epoch, Generation, RunIdentity, Token
from smpdc_mpi.core.slot_sets import from_mask, members
from smpdc_mpi.core.topology import CpuBinding
from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.key_sets import addresses_in
from smpdc_mpi.flows.keys import Address, slot_of
from smpdc_mpi.flows.lifecycle import State, state_of
from smpdc_mpi.flows.rows import Row, each
from smpdc_mpi.flows.spec import BUILT_IN, label
from smpdc_mpi.flows.state import cells_of
from smpdc_mpi.flows.values import DecodeMode
from smpdc_mpi.flows.values.digest import digest
from smpdc_mpi.store import heartbeats
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.snapshot import Snapshot
from smpdc_mpi.store.states import is_live, read_states

type Facts = dict[str, Any]

_RUN_COUNTS = "sent", "received", "started", "handled"


@dataclass(frozen=True)
class Contract:
    """A flow's identity, state, rights, lease and CPUs at one commit. See `docs/contract.md`."""

    flow_id: str
    flow_generation: Generation | None
    logical_epoch: Epoch
    current_state: State

    principal_id: str
    authority_scope: Facts
    local_state_ref: Facts
    state_version: str | None
    state_schema_id: str

    inbox: Facts
    outbox: Facts
    dependency_view: Facts
    progress_cursor: Facts

    execution_policy: Facts
    scheduler_policy: Facts
    resource_budget: Facts
    allowed_actions: Facts

    desired_cpu_set: list[int] | None
    eligible_cpu_set: list[int] | None
    observed_processing_unit: Facts | None
    observed_physical_core: Facts | None
    topology_generation: int

    binding_lease: Facts
    fencing_token: Token
    lease_expiry_policy: Facts

    checkpoint_ref: Facts | None
    replay_policy: Facts
    external_effect_policy: Facts

    observation_policy: Facts
    failure_policy: Facts


@dataclass
class _Found:
    """The stored state and waiting messages of one flow, as a commit holds them."""

    slot: int
    generation: Generation | None = None
    content: bytes | None = None
    """Equal for equal states, and None if the flow does not exist."""
    block: Block | None = None
    waiting: int = 0
    mailbox_state: State | None = None
    waits_for: str = ""

    @property
    def exists(self) -> bool:
        return self.content is not None


def _find(snapshot: Snapshot, origin: RunIdentity, cls: int, address: Address, slot: int) -> _Found:
    found, schema = _Found(slot, Generation(0)), origin.schema.classes[cls]
    for block in snapshot.blocks(cls).get(slot, ()):
        states = read_states(snapshot.pack_reader, block)
        if address in states.addresses:
            row = states.rows[states.addresses.index(address)]
            found.content, found.block = None, block
            if is_live(row):
                is_encoded = isinstance(row, bytes | memoryview)
                found.content = digest(bytes(row) if is_encoded else values.encode(tuple(row)))
                found.generation = cells_of(row, schema.defaults, DecodeMode.PLAIN)[0]
        if not found.exists:
            found.generation = states.generation
    for code, to, argument in map(rows.message_of, _waiting(snapshot)):
        if code == rows.NOTE and to == address and argument[0] == cls:
            found.mailbox_state, found.waits_for = State(argument[1]), argument[2]
        elif code >= rows.FIRST_HANDLER and to == address and _receiver(origin, code) == cls:
            is_copy = code % rows.FORMS == rows.COPY
            found.waiting += not is_copy or (found.exists and argument[0] == found.generation)
        elif code == rows.ALL and _receiver(origin, argument[0]) == cls:
            slots, keys = from_mask(to), argument[3:]
            if keys and slots >> slot & 1:
                found.waiting += address in addresses_in(keys, slots, slot, origin.slots)
            elif slots >> slot & 1:
                found.waiting += found.exists
    return found


def _find_in_columns(snapshot: Snapshot, origin: RunIdentity, cls: int, key: Any) -> _Found:
    from smpdc_mpi.store.reader.columns import StoredColumns, is_key, times_in

    schema = origin.schema.classes[cls]
    if not is_key(key):
        raise TypeError(f"{schema.name} is a class of columns. Give one 64-bit integer as the key.")
    found = _Found(slot_of(key, origin.slots))
    stored = StoredColumns(snapshot, origin, cls)
    found.content, found.block = stored.content_of(key), stored.newest_layer_of(key)
    for code, to, argument in _waiting(snapshot):
        if code == rows.NOTE and argument[0] == cls and times_in(to, key):
            found.mailbox_state, found.waits_for = State(argument[1]), argument[2]
        elif code == rows.COLUMNS and _receiver(origin, to) == cls:
            found.waiting += times_in(argument[2], key)
        elif code == rows.ALL and _receiver(origin, argument[0]) == cls:
            named = dict(zip(members(from_mask(to)), argument[3:], strict=False))
            if from_mask(to) >> found.slot & 1:
                found.waiting += times_in(named[found.slot], key) if named else found.exists
    return found


def _waiting(snapshot: Snapshot) -> Iterator[Row]:
    return (row for some in snapshot.lanes() for row in each(some))


def _receiver(origin: RunIdentity, code: int) -> int:
    return origin.schema.handlers[(code - rows.FIRST_HANDLER) // rows.FORMS][0]


def _slot(snapshot: Snapshot, origin: RunIdentity, cls: int, address: Address) -> int:
    schema = origin.schema.classes[cls]
    if not schema.placed:
        return slot_of(address, origin.slots)
    for slot in snapshot.blocks(cls):
        if address in snapshot.rows(cls, slot):
            return slot
    raise KeyError(f"The run holds no flow {label(schema.name, address)}.")


def _state(commit: Commit, found: _Found, token: Token, paused: bool) -> State:
    hold = State.PAUSED if paused else None
    if commit.is_refence:
        hold = State.RECOVERING
    elif commit.moves_slots and commit.state == "open":
        hold = State.MIGRATING if token == commit.number else State.QUIESCENT
    return state_of(
        exists=found.exists,
        has_arrivals=bool(found.waiting and not found.mailbox_state),
        mailbox=found.mailbox_state,
        hold=hold,
        runs=False,
    )


def _on_raise(schema: ClassSchema, has_lost_a_right: bool) -> str:
    """What takes back the work of a handler that raises. See `runtime/actors/undo.py`."""
    if schema.columns is not None:
        return "undo the batch"
    if schema.limits.checks_handlers or has_lost_a_right or schema.name.startswith(BUILT_IN):
        return "undo the handler"
    return "roll the job back, then undo the handler"


def _observed(binding: CpuBinding, **what: Any) -> Facts | None:
    seen = binding.observed
    if seen is None:
        return None
    return {"host": binding.host, **what, "time_s": seen.time_s, "source": seen.source}


def contract_of(
    snapshot: Snapshot, origin: RunIdentity, cls: int, address: Address, slot: int | None
) -> Contract:
    commit, disk, schema = snapshot.commit, snapshot.disk, origin.schema.classes[cls]
    if schema.columns is None:
        slot = _slot(snapshot, origin, cls, address) if slot is None else slot
        found = _find(snapshot, origin, cls, address, slot)
        order = "oldest message whose guard is true"
    else:
        found, order = _find_in_columns(snapshot, origin, cls, address), "oldest first, in batches"
        slot = found.slot
    rank, token = Leases(commit).lease(cls, slot)
    owner = commit if commit.origin else Ledger(disk).read(commit.owner or commit.refence)
    job_options = owner.job_options
    assert job_options is not None
    # A refence names the seals of the job before it, whose CPU bindings are not this one's.
    seal = None if commit.is_refence else snapshot.seals[rank]
    binding = seal.seat if seal else CpuBinding("")
    limits, heartbeat = schema.limits, heartbeats.heartbeat_of(disk, commit.job)
    paused = bool(heartbeat and heartbeat.paused) or bool(seal and not suits(binding, limits.cpus))
    revoked = [right for name, right in commit.revoked if name == schema.name]
    desired = limits.cpus if limits.cpus is not None else list(binding.desired) or None
    eligible = [cpu for cpu in binding.eligible or () if desired is None or cpu in desired]
    unit = _observed(binding, cpus=binding.observed and list(binding.observed.cpus))
    core = _observed(binding, core=binding.core, shared=binding.shared)
    block, life = found.block, commit.life
    stored = {"pack": snapshot.packs[block.pack].name, "offset": block.offset} if block else None
    return Contract(
        flow_id=label(schema.name, address),
        flow_generation=found.generation,
        logical_epoch=Epoch(commit.number - commit.incarnation),
        current_state=_state(commit, found, token, paused),
        principal_id=f"{origin.run}/{schema.name}",
        authority_scope={"sends_to": limits.sends_to, "revoked": revoked},
        local_state_ref={
            "class": schema.name,
            "slot": slot,
            "of": origin.slots,
            "fields": schema.fields,
        },
        state_version=None if found.content is None else xxh3_64_hexdigest(found.content),
        state_schema_id=xxh3_64_hexdigest(" ".join([schema.name, *schema.fields]).encode()),
        inbox={"handlers": list(schema.arities), "waiting": found.waiting},
        outbox={"rank": rank, "rank_rows_sent": seal.work.sent if seal else 0},
        dependency_view={"commit": commit.number, "waits_for": found.waits_for or None},
        progress_cursor={
            "waiting": found.waiting,
            "rank_received": seal.work.received if seal else 0,
            **{f"run_{name}": getattr(life, name) for name in _RUN_COUNTS},
        },
        execution_policy={"order": order, "wait": job_options.wait},
        scheduler_policy={"placement": job_options.placement},
        resource_budget={
            **{k: v for k, v in structs.asdict(limits).items() if k.startswith("max_")},
            "rank_memory_bytes": job_options.memory_bytes,
        },
        allowed_actions={"effects": limits.effects, "revoked": revoked},
        desired_cpu_set=desired,
        eligible_cpu_set=None if binding.eligible is None else eligible,
        observed_processing_unit=unit,
        observed_physical_core=core if binding.bound else None,
        topology_generation=binding.generation,
        binding_lease={
            "rank": rank,
            "bound": binding.bound,
            "job": commit.job,
            "granted_by": token,
        },
        fencing_token=token,
        lease_expiry_policy={"ends": "at a refence or move", "suspect_s": job_options.lease_ttl_s},
        checkpoint_ref=stored,
        replay_policy={"recording": job_options.record, "complete": not life.unrecorded},
        external_effect_policy={
            "runs": "at least once, after its commit",
            "token": commit.job_token or commit.refence,
        },
        observation_policy={
            "as_of_commit": commit.number,
            "traced_by_rank": rank,
            "messages_recorded": job_options.record and not schema.name.startswith(BUILT_IN),
        },
        failure_policy={
            "on_raise": _on_raise(schema, bool(revoked)),
            "failed_by": found.waits_for if found.mailbox_state is State.FAILED else None,
            "recovers_from_commit": commit.number,
        },
    )
