"""The flows that the contract's tests direct, by sending them messages from outside."""

import time

import smpdc_mpi as smp


class Tally(smp.Flow[int]):
    count: int = 0
    open: bool = False

    def add(self, n: int) -> None:
        self.count += n

    def pass_on(self, to: int, times: int) -> None:
        for _ in range(times):
            Tally.at(to).add(1)

    def spin(self, times: int) -> None:
        self.count += 1
        if times:
            Tally.at(self.key).spin(times - 1)

    @smp.when(lambda self, n: self.open)
    def add_later(self, n: int) -> None:
        self.count += n

    def flood(self, to: int, times: int) -> None:
        for _ in range(times):
            Tally.at(to).add_later(1)

    def unlock(self) -> None:
        self.open = True

    def add_to_all_later(self) -> None:
        Tally.all().add_later(1)

    def add_to_all_fussy(self) -> None:
        Fussy.all().add(1)

    def unlock_and_end(self) -> None:
        self.open = True
        self.close()

    def draw(self) -> None:
        self.count += int(smp.rng().integers(1000))

    def look_at_the_clock(self) -> None:
        self.count += time.perf_counter_ns()

    def fail(self) -> None:
        self.count = -1
        raise ValueError("as asked")

    def end(self) -> None:
        self.close()


class Fussy(smp.Flow[int], cpus=[1, 4]):
    count: int = 0

    def add(self, n: int) -> None:
        self.count += n


class Bag(smp.Flow[int]):
    numbers: set[int] = set()

    def draw(self) -> None:
        self.numbers |= set(smp.rng().integers(1 << 40, size=20).tolist())


class Lamp(smp.Flow[int]):
    lit: bool = False

    def light(self) -> None:
        self.lit = True

    @smp.when(lambda self: not self.lit)
    def dust(self) -> None:
        pass

    def dust_all(self) -> None:
        Lamp.all().dust()

    def end(self) -> None:
        self.close()


def switch_on(ticket: smp.Ticket) -> str:
    return "on"


def switch_off(ticket: smp.Ticket) -> str:
    return "off"


class Clerk(
    smp.Flow[int], sends_to=[Tally], effects=[switch_on], max_mailbox=3, max_state_bytes=1000
):
    notes: str = ""

    def note(self, text: str) -> None:
        self.notes += text

    def tell_tally(self) -> None:
        self.notes += "told "
        Tally.at(0).add(1)

    def tell_fussy(self, way: str) -> None:
        self.notes += "told "
        Tally.at(0).add(1)
        if way == "directly":
            Fussy.at(1).add(1)
        elif way == "all":
            Fussy.all().add(1)
        elif way == "by timer":
            smp.after(0, Fussy.at(1).add, 1)
        elif way == "by task":
            smp.submit(tell_fussy)
        elif way == "by source":
            smp.feed([1], Fussy.at(1).add)
        else:
            smp.effect(switch_on, key=way, then=Fussy.at(1).add)

    def switch(self, on: bool, key: int) -> None:
        smp.effect(switch_on if on else switch_off, key=key, then=self.note)

    @smp.when(lambda self: False)
    def wait(self) -> None:
        pass


def tell_fussy() -> None:
    Fussy.at(1).add(1)


# The four flows of the paper's example: input, relations, aggregation and validation.


class A(smp.Flow[int]):
    version: int = 0

    def receive(self, value: int) -> None:
        self.version += 1
        B.at(1).relate(value)

    @smp.when(lambda self: self.version > 1)
    def await_input(self) -> None:
        pass


class B(smp.Flow[int], cpus=[1, 4]):
    version: int = 0

    def relate(self, value: int) -> None:
        self.version += 1
        C.at(2).aggregate([value])


class C(smp.Flow[int]):
    batches: int = 0

    def aggregate(self, batch: list[int]) -> None:
        self.batches += 1
        D.at(3).consider(sum(batch))

    @smp.when(lambda self: self.batches > 1)
    def await_batch(self) -> None:
        pass


class D(smp.Flow[int]):
    candidate: int | None = None

    def consider(self, evidence: int) -> None:
        self.candidate = evidence

    def submit(self) -> None:
        smp.emit(self.candidate)


def greedy(survey: smp.Survey) -> dict[object, int]:
    """A placement policy that wants every flow on rank 0, and some on a rank that is not there."""
    return {slot: 99 if slot.slot == 3 else 0 for slot in survey.slots}


def broken(survey: smp.Survey) -> dict[object, int]:
    raise RuntimeError("no idea")


def start() -> None:
    smp.after(1e6, smp.emit, "the end")
