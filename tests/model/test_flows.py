import pytest


def test_fields_are_the_state_and_a_mutable_default_is_copied(desk):
    run = desk.run("""
        from dataclasses import field
        from typing import ClassVar
        class Box(smp.Flow[int]):
            STEP: ClassVar[int] = 10
            nested: dict = {"seen": []}
            made: list = field(default_factory=list)
            _private: int = 0
            def put(self, n):
                self.nested["seen"].append(self._scaled(n))
                self.made.append(self.key)
                self._private += 1
            def _scaled(self, n):
                return n * self.STEP
        def start():
            for n in range(4):
                Box.at(n % 2).put(n)
    """)
    assert dict(run.states("Box")) == {
        0: {"nested": {"seen": [0, 20]}, "made": [0, 0], "_private": 2},
        1: {"nested": {"seen": [10, 30]}, "made": [1, 1], "_private": 2},
    }


def test_positional_keyword_and_default_arguments_work(desk):
    assert desk.results("""
        class X(smp.Flow):
            def plain(self, a, b=2):
                smp.emit((a, b))
            def rich(self, a, /, *rest, to=(), name="n", **more):
                smp.emit((a, rest, to, name, more))
            def awkward(self, type, len, send=None, _to=1):
                smp.emit((type, len, send, _to))
        def start():
            x = X.at()
            x.plain(1); x.plain(b=4, a=3); x.plain([5], b={6})
            x.rich(1); x.rich(1, 2, 3, to=[4], a=5)
            x.awkward(1, len=2, _to=3)
    """) == [
        *[(1, 2), (3, 4), ([5], {6})],
        *[(1, (), (), "n", {}), (1, (2, 3), [4], "n", {"a": 5})],
        (1, 2, None, 3),
    ]


def test_each_kind_of_key_names_its_own_flow(desk):
    keys = [
        None,
        0,
        -1,
        2**70,
        "",
        "0",
        "é\ud800",
        b"",
        b"0",
        (),
        (0,),
        (0, ("a", b"b")),
        "k" * 999,
    ]
    run = desk.run(
        """
        class X(smp.Flow):
            seen: list = []
            def note(self, key):
                self.seen.append((self.key, key))
        def start(keys):
            for key in keys:
                assert X.at(key).note(key) is None
        """,
        keys,
    )
    assert dict(run.states("X")) == {key: {"seen": [(key, key)]} for key in keys}
    assert all(key in run.states("X") for key in keys)


def test_numpy_integers_and_strings_are_plain_keys(desk):
    assert desk.results("""
        import numpy as np
        class X(smp.Flow):
            n: int = 0
            def add(self):
                self.n += 1
            def tell(self):
                smp.emit(repr((self.key, self.n)))
        def start():
            X.at((np.int8(1), np.str_("a"))).add()
            X.at((1, "a")).add()
            X.at((np.uint64(1), "a")).tell()
    """) == ["((1, 'a'), 2)"]


@pytest.mark.parametrize("seed", range(3))
def test_one_senders_messages_arrive_in_order_whatever_their_form(desk, seed):
    run = desk.run(
        """
        class Sink(smp.Flow):
            seen: dict = {}
            def one(self, text):
                self.many(*map(int, text.split()))
            def many(self, sender, n, ballast=None):
                self.seen.setdefault(sender, []).append(n)
        class Sender(smp.Flow):
            def go(self, n):
                sink = Sink.at(self.key % 2)
                sink.one(f"{self.key} {n}")
                sink.many(self.key, n + 1)
                sink.many(self.key, n + 2, [0] * 500)
                if n < 57:
                    Sender.at(self.key).go(n + 3)
        def start():
            for key in range(4):
                Sender.at(key).go(0)
        """,
        seed=seed,
    )
    sinks = run.states("Sink")
    assert sinks[0]["seen"] | sinks[1]["seen"] == {key: list(range(60)) for key in range(4)}


def test_changing_an_argument_after_the_send_changes_nothing(desk):
    assert (
        desk.results("""
        class X(smp.Flow):
            def take(self, items):
                smp.emit(items)
                items.append("receiver")
        def start():
            items = [1]
            X.at().take(items)
            smp.after(0, X.at().take, items)
            smp.when_idle(partial(X.at().take, items))
            smp.when_idle(X.all().take, items)
            smp.feed([items], X.at().take)
            items.append("sender")
    """)
        == [[1]] * 5
    )


def test_fields_handlers_and_guards_are_inherited_from_flows_and_mixins(desk):
    run = desk.run("""
        class Logs:
            log: list = []
            def note(self, what):
                self.log.append(what)
        class Base(smp.Flow[str]):
            n: int = 1
            ready: bool = False
            def add(self, n):
                self.n += n
            @smp.when(lambda self: self.ready)
            def double(self):
                self.n *= 2
            def open(self):
                self.ready = True
        class Child(Logs, Base):
            n = 100
            def add(self, n):
                super().add(n)
                self.note(n)
        def start():
            for cls in Base, Child:
                flow = cls.at("k")
                flow.double(); flow.add(2); flow.open()
            smp.when_idle(Child.all().note, "all")
            smp.when_idle(Base.all().add, 1)
    """)
    assert dict(run.states("Base")) == {"k": {"n": 7, "ready": True}}
    assert dict(run.states("Child")) == {"k": {"n": 204, "ready": True, "log": [2, "all"]}}


def test_properties_static_methods_and_decorated_handlers_work(desk):
    assert desk.results("""
        import functools
        def twice(handler):
            @functools.wraps(handler)
            def wrapper(self, *args, **kwargs):
                handler(self, *args, **kwargs)
                handler(self, *args, **kwargs)
            return wrapper
        class X(smp.Flow):
            n: int = 0
            @property
            def square(self):
                return self.n**2
            @staticmethod
            def negated(n):
                return -n
            @twice
            def add(self, n=1):
                self.n += n
                smp.emit(self.negated(self.square))
        def start():
            X.at().add(); X.at().add(n=2)
    """) == [-1, -4, -16, -36]


def test_a_closed_flow_is_dropped_and_a_later_message_starts_afresh(desk):
    run = desk.run("""
        class X(smp.Flow):
            n: int = 0
            def add(self):
                self.n += 1
            def end(self):
                self.close()
                smp.emit(self.n)
        def start():
            for key in range(2):
                X.at(key).add(); X.at(key).add(); X.at(key).end()
            X.at(1).add()
    """)
    assert list(run.results()) == [2, 2]
    assert dict(run.states("X")) == {1: {"n": 1}}


@pytest.mark.parametrize("seed", range(2))
def test_all_reaches_each_existing_flow_once_and_revives_none(desk, seed):
    run = desk.run(
        """
        class X(smp.Flow):
            def make(self):
                pass
            def end(self, note):
                smp.emit((self.key, note))
                self.close()
        class Nobody(smp.Flow):
            def hail(self):
                smp.emit("nobody")
        def second():
            X.all().end(note="first")
            X.all().end("second")
            Nobody.all().hail()
        def make(key):
            X.at(key).make()
        def start():
            smp.feed([*range(40), *"abc"], make)
            smp.when_idle(second)
        """,
        seed=seed,
    )
    expected = [(key, "first") for key in [*range(40), *"abc"]]
    assert sorted(run.results(), key=repr) == sorted(expected, key=repr)
    assert not run.states("X")


@pytest.mark.parametrize("seed", range(2))
def test_all_keeps_its_place_among_one_senders_messages(desk, seed):
    run = desk.run(
        """
        class X(smp.Flow):
            seen: list = []
            def note(self, n):
                self.seen.append(n)
        def start():
            for n in range(0, 6, 2):
                for key in range(5):
                    X.at(key).note(n)
                X.all().note(n + 1)
        """,
        seed=seed,
    )
    assert dict(run.states("X")) == {key: {"seen": list(range(6))} for key in range(5)}


def test_a_guarded_message_to_all_waits_for_its_flow_and_dies_with_it(desk):
    run = desk.run("""
        class X(smp.Flow):
            ready: bool = False
            def make(self):
                pass
            def open(self):
                self.ready = True
            def end(self):
                self.close()
            @smp.when(lambda self: self.ready)
            def tell(self):
                smp.emit(self.key)
        def release():
            X.at(0).open()
            X.at(1).end(); X.at(1).open()
            X.at(2).end()
        def start():
            for key in range(3):
                X.at(key).make()
            X.all().tell()
            smp.when_idle(release)
    """)
    assert list(run.results()) == [0]
    assert set(run.states("X")) == {0, 1}


def test_a_flow_runs_its_oldest_message_whose_guard_is_true(desk):
    assert desk.results("""
        class X(smp.Flow):
            turn: int = 0
            def _is_due(self, turn=0, *, tag="default"):
                return turn == self.turn
            @smp.when(_is_due)
            def take(self, turn=0, *, tag="default"):
                smp.emit((turn, tag))
                self.turn += tag != "stay"
            @smp.when(lambda self, turn, tag: turn == self.turn)
            def plain(self, turn, tag=("t",)):
                smp.emit((turn, tag))
        def start():
            x = X.at()
            x.plain(3); x.take(2); x.take(1, tag="stay"); x.take(turn=1, tag="go"); x.take()
    """) == [(0, "default"), (1, "stay"), (1, "go"), (2, "default"), (3, ("t",))]


def test_a_guarded_message_outlives_the_close_of_its_flow(desk):
    assert desk.results("""
        class X(smp.Flow):
            locked: bool = False
            def lock(self):
                self.locked = True
            def end(self):
                self.close()
            @smp.when(lambda self: not self.locked)
            def enter(self):
                smp.emit("in")
        def start():
            X.at().lock(); X.at().enter(); X.at().end()
    """) == ["in"]


def test_a_flow_blocked_for_ever_is_named_with_its_guard(desk):
    said = desk.failure("""
        class X(smp.Flow):
            @smp.when(lambda self: self.key == "other")
            def go(self):
                pass
        def start():
            X.at("k").go()
    """)
    assert "X.at('k')" in said
    assert 'self.key == "other"' in said


def test_place_and_integer_keys_decide_which_flows_share_a_rank(desk):
    results = desk.results(
        """
        PROCESS = object()
        class Plain(smp.Flow):
            def tell(self, number):
                smp.emit((number, id(PROCESS)))
        class Placed(Plain, place=lambda key: len(key)):
            pass
        def start():
            for number in range(4):
                Plain.at(number).tell(number)
                Placed.at("x" * number).tell(number)
                Placed.at((0,) * number).tell(number)
        """,
        ranks=4,
        faults=False,
    )
    assert len(results) == 12
    assert len(set(results)) == len({process for _, process in results}) == 4


def test_a_placed_flow_is_found_by_its_key_after_faults(desk):
    run = desk.run("""
        class Tile(smp.Flow, place=lambda key: key[0] * 2 + key[1]):
            n: int = 0
            def add(self, n):
                self.n += n
        def add(n):
            Tile.at((n % 2, -(n % 3))).add(1)
        def start():
            smp.feed(range(60), add)
    """)
    assert run.states(desk.program.Tile)[1, -2].n == run.states("Tile")[1, -2]["n"] == 10
