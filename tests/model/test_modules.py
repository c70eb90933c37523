import importlib

import smpdc_mpi as smp

SHAPES = """
    from dataclasses import dataclass
    @dataclass
    class Point:
        x: int
    class Sum(smp.Flow):
        total: Point = Point(0)
        def add(self, point):
            self.total.x += point.x
"""


def test_flow_classes_may_live_in_a_local_package(desk):
    desk.write("model/__init__.py", "from . import shapes")
    desk.write("model/shapes.py", SHAPES)
    run = desk.run("""
        import model
        def add(n):
            model.shapes.Sum.at().add(model.shapes.Point(n))
        def start():
            smp.feed(range(50), add)
    """)
    shapes = desk.program.model.shapes
    assert run.states(shapes.Sum)[None].total == shapes.Point(1225)
    assert run.states("Sum")[None] == {"total": {"x": 1225}}


def test_a_program_may_be_a_module_of_a_package(desk, monkeypatch):
    desk.write("model/__init__.py", "")
    desk.write("model/shapes.py", SHAPES)
    desk.write("model/main.py", "from .shapes import *\ndef start(n): Sum.at().add(Point(n))")
    monkeypatch.syspath_prepend(desk.folder)
    main = importlib.import_module("model.main")
    for program in main, "model.main":
        assert smp.simulate(program, 4).states(main.Sum)[None].total == main.Point(4)


def test_values_and_functions_may_come_from_a_lazily_imported_module(desk):
    desk.write(
        "late.py",
        """
        from dataclasses import dataclass
        @dataclass
        class Point:
            x: int
        def tell(point):
            smp.emit(point.x)
        """,
    )
    assert desk.results("""
        class X(smp.Flow):
            point: object = None
            def add(self, n):
                import late
                self.point = late.Point(n + (self.point.x if self.point else 0))
            def tell(self):
                from late import tell
                smp.after(1, tell, self.point)
        def start():
            smp.feed(range(50), X.at(1).add)
            smp.when_idle(X.at(1).tell)
    """) == [1225]


def test_a_flow_class_in_a_lazily_imported_module_is_refused_with_the_cure(desk):
    desk.write("shapes.py", SHAPES)
    said = desk.failure("def start():\n import shapes\n shapes.Sum.at().add(shapes.Point(1))")
    assert "Sum" in said
    assert "import it at the top of the program" in said


def test_two_flow_classes_of_one_name_are_refused(desk):
    desk.write("shapes.py", SHAPES)
    said = desk.failure("import shapes\nclass Sum(smp.Flow): pass\ndef start(): pass")
    assert "two flow classes named Sum" in said


def test_a_flow_class_may_come_from_an_installed_library(desk, monkeypatch):
    desk.write("site-packages/library/__init__.py", "from library.shapes import Point, Sum")
    desk.write("site-packages/library/shapes.py", SHAPES)
    monkeypatch.syspath_prepend(desk.folder / "site-packages")
    run = desk.run("""
        import library
        def add(n):
            library.Sum.at(n % 2).add(library.Point(n))
        def start():
            smp.feed(range(50), add)
    """)
    assert [run.states("Sum")[key]["total"]["x"] for key in (0, 1)] == [600, 625]


def test_postponed_annotations_change_nothing(desk):
    run = desk.run(
        """
        import typing
        from types import SimpleNamespace
        import smpdc_mpi as smp
        if typing.TYPE_CHECKING:
            from nowhere import Unknown
        class X(smp.Flow[int]):
            STEP: typing.ClassVar[int] = 2
            friend: X | None = None
            other: Unknown = 0
            box: smp.Pickled[SimpleNamespace] | None = None
            def put(self, box: smp.Pickled[SimpleNamespace], friend: X) -> None:
                self.box, self.friend = box, friend
        def start(n: int) -> None:
            X.at(0).put(SimpleNamespace(n=n), X.at(1))
        """,
        3,
        header="from __future__ import annotations\n",
    )
    state = run.states(desk.program.X)[0]
    assert (state.box.n, state.friend, state.STEP) == (3, desk.program.X.at(1), 2)
    assert list(run.states("X")[0]) == ["friend", "other", "box"]
