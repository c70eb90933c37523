"""What a class of columns refuses, and what the error says."""

import re
import textwrap

import numpy as np
import pytest
from column_programs import IMPORTS, run

import smpdc_mpi as smp
from smpdc_mpi.columns.casting import keys_of, one_for_each
from smpdc_mpi.sim.simulation import RunFailed

RECORD = [("a", "u1"), ("b", "S2"), ("v", "i1", 2)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("n: int = 0", "X.n is a field of columns, so it must be a smp.Column"),
        ("n: smp.Sum[np.int8] = 0", "X.n is a field of columns"),
        ("n: smp.Column = 0", "X.n needs a dtype"),
        ("n: smp.Column['nothing'] = 0", "smp.Column takes a NumPy dtype"),
        ("n: 'smp.Column[numpy.int8]' = 0", "The annotation of X.n cannot be read"),
        ("n: smp.Column[np.int8]", "X.n needs a default"),
        ("n: smp.Column[np.int8] = 128", "The default of X.n takes int8, which cannot hold 128"),
        ("n: smp.Column[object] = 0", "needs a fixed size"),
        ("n: smp.Column[str] = ''", "needs a fixed size"),
        ("n: smp.Column['>i4'] = 0", "the machine's byte order"),
        ("n: smp.Column['M8'] = 0", "needs a unit"),
        ("n: smp.Ragged[np.int8] = [1]", "X.n is ragged, and so starts empty"),
        ("random: smp.Column[np.int8] = 0", "X.random is part of smp.Columns"),
        ("def f(self, n: smp.Sum[bool]): pass", "such values cannot be combined"),
        ("def f(self, n: smp.Min[complex]): pass", "such values cannot be combined"),
        ("def f(self, n: smp.Column[np.int8] | None): pass", "cannot be part of a union"),
        ("def f(self, n: Optional[smp.Sum['i1']]): pass", "of a union"),
        ("def f(self, *n): pass", "each of its parameters needs a name"),
        ("@smp.when(lambda self: True)\ndef f(self): pass", "X.f has a guard"),
    ],
)
def test_a_class_that_columns_cannot_hold_is_refused(body, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        exec(
            f"{IMPORTS}class X(smp.Columns):\n{textwrap.indent(body, '    ')}",
            {"__name__": __name__},
        )


@pytest.mark.parametrize("keyword", [{"cpus": [0]}, {"max_mailbox": 1}, {"place": abs}], ids=str)
def test_a_keyword_for_ordinary_flows_is_refused(keyword):
    with pytest.raises(TypeError, match=f"declares {next(iter(keyword))}=, which a class of col"):

        class X(smp.Columns, **keyword):
            pass


def test_a_class_is_not_both_a_flow_and_columns_and_has_no_instances():
    class Plain(smp.Flow):
        pass

    class X(smp.Columns):
        pass

    with pytest.raises(TypeError, match=r"cannot be both smp\.Columns and Plain"):

        class Both(smp.Columns, Plain):
            pass

    with pytest.raises(TypeError, match=r"Write X\.at\(keys\)"):
        X()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (1.0, "are 64-bit integers, not 1.0"),
        (np.ones(2), "not an array of float64"),
        (np.ones(2, bool), "np.flatnonzero(mask)"),
        ("a", "are 64-bit integers, not 'a'"),
        ([1, 2**64], "are 64-bit integers"),
        (np.array([2**63], np.uint64), "keys.view(np.int64)"),
        (range(2**63 - 1, 2**63 + 1), "A key of X takes int64"),
        ([[1]], "Use their .ravel()"),
        (np.ma.array([1], mask=True), "would lose the mask"),
    ],
    ids=repr,
)
def test_keys_that_are_not_64_bit_integers_are_refused(keys, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        keys_of(keys, "X")


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("i8", 1.0, "takes int64, not 1.0"),
        ("i1", [1, 128], "cannot hold 128"),
        ("u8", -1, "cannot hold -1"),
        ("i8", 2**63, f"cannot hold {2**63}"),
        ("i8", 2**70, "takes int64, not"),
        ("i8", None, "takes int64, not None"),
        ("?", 2, "cannot hold 2"),
        ("f4", 1e300, "cannot hold 1e+300"),
        ("f4", 2**24 + 1, "cannot hold 16777217"),
        ("f2", np.int32(-(2**31)), "cannot hold -2147483648"),
        ("c8", 2**24 + 1, "cannot hold 16777217"),
        ("u8", [2**63, 0.5], "takes uint64, not float64"),
        ("f8", 1j, "takes float64, not 1j"),
        ("S2", b"abc", "cannot hold b'abc'"),
        ("S2", "a", "not 'a'"),
        ("M8[D]", np.datetime64("2020-01-01T01"), "cannot hold"),
        (RECORD, (1.5, b"", (0, 0)), "takes uint8, not 1.5"),
        (RECORD, (256, b"", (0, 0)), "cannot hold 256"),
        (RECORD, [(1, b"abc", (0, 0))] * 2, "cannot hold b'abc'"),
        (RECORD, (1, b"", (0, 0.5)), "takes int8, not float64"),
        ("i8", [1, 2, 3], "has the shape (3,), and there are 2 keys"),
        ("i8", [1], "has the shape (1,), and there are 2 keys"),
        (("f4", 3), [1, 2], "Give it the shape (2, 3)"),
    ],
    ids=repr,
)
def test_a_value_that_does_not_fit_is_refused(dtype, value, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        one_for_each(value, np.dtype(dtype), 2, "n")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dtype", "values"), [("c8", [1, -2]), ("u8", [2**64 - 1, 0]), ("f2", [True, False])]
)
def test_values_that_fit_are_taken_without_a_warning(dtype, values):
    array = one_for_each(values, np.dtype(dtype), 2, "n")
    assert (array.dtype, array.tolist()) == (dtype, values)


def test_records_are_taken_from_tuples_that_fit():
    given = [(1, b"a", (2, 3)), (255, b"bc", (-4, 5))]
    assert (one_for_each(given, np.dtype(RECORD), 2, "n") == np.array(given, RECORD)).all()
    assert one_for_each(given[0], np.dtype(RECORD), 2, "n") == np.array(given[0], RECORD)
    assert one_for_each([], np.dtype(RECORD), 0, "n").shape == (0,)


MISTAKES = {
    "X.at([1, 2]).add([1, 2, 3])": "The argument n of X.add has the shape (3,)",
    "X.at([1, 2]).add(np.ones((2, 4), int))": "annotate n as Annotated[smp.Sum[...], 4]",
    "X.at(1).add(0.5)": "The argument n of X.add takes int8, not 0.5",
    "X.at(1).add()": "missing",
    "X.at(1.5)": "The keys of X are 64-bit integers",
    "X.all().add([1, 2])": "Only a send to X.at(keys) can give each its own",
    "smp.ask(X.all().add, 1, then=print)": "Give smp.ask a `combine`",
    "smp.ask(X.at([1, 1]).add, 1, combine=max, then=print)": "A flow is asked once",
    "smp.rng()": "use self.random()",
    "self.n = 0.5": "X.n takes int8, not 0.5",
    "self.n = [1, 2, 3]": "X.n has the shape (3,)",
    "self.m = 1": "no attribute 'm'",
    "self.key[0] = 1": "read-only",
    "self.close([0, 1])": "self.close takes True or False for each",
    "self.random(2)": "self.random takes True or False for each",
    "self.items = [1]": "X.items is ragged, and takes only another ragged array",
    "self.items.extend([1, 2, 3])": "X.items.extend has values of the shape (3,)",
    "self.items.extend([], -1)": "cannot be negative",
    "self.items[:1].clear()": "Only a ragged field can be changed",
    "self.items[0, 0]": "A ragged array takes one index",
}


def test_a_mistake_in_a_handler_is_an_error_where_it_is_made(desk):
    done = run(
        desk,
        f"""
        class X(smp.Columns):
            n: smp.Column[np.int8] = 0
            items: smp.Ragged[np.int8]

            def add(self, n: smp.Sum[np.int8]):
                pass

            def attempt(self, line):
                try:
                    exec(line)
                except Exception as error:
                    smp.emit((line, " ".join([str(error), *getattr(error, "__notes__", ())])))

        def start():
            for line in {list(MISTAKES)}:
                X.at([0, 1024]).attempt(line)
        """,
    )
    errors = dict(done.results())
    assert {
        line: errors.get(line) for line, it in MISTAKES.items() if it not in errors.get(line, "")
    } == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("self.random()", "This handler's messages are combined"),
        ("smp.ask(Other.all().add, 1, combine=max, then=print)", "sends_to"),
        ("return n", "The handler X.add returned a value"),
        ("Other.at(self.key).add(1)", "sends_to"),
        ("Other.all().add(1)", "sends_to"),
        ("Plain.at().add(1)", "sends_to"),
    ],
)
def test_a_handler_fails_if_it_breaks_a_rule(desk, line, message):
    with pytest.raises(RunFailed, match=re.escape(message)):
        run(
            desk,
            f"""
            class Plain(smp.Flow):
                def add(self, n):
                    pass

            class Other(smp.Columns):
                def add(self, n: smp.Sum[np.int8]):
                    pass

            class X(smp.Columns, sends_to=[]):
                def add(self, n: smp.Sum[np.int8]):
                    {line}

            def start():
                X.at(1).add(1)
            """,
        )


def test_a_question_that_finds_no_flow_fails_with_advice_that_fits_columns(desk):
    with pytest.raises(RunFailed, match=r"No flow of X was there .* If they are not columns"):
        run(
            desk,
            """
            class X(smp.Columns):
                def count(self):
                    return len(self)

            def main():
                smp.ask(X.all().count, combine=operator.add)
            """,
        )


def test_a_handler_may_send_to_the_classes_that_it_names(desk):
    done = run(
        desk,
        """
        class Other(smp.Columns):
            def touch(self):
                pass

        class X(smp.Columns, sends_to=[Other]):
            def touch(self):
                Other.at(self.key + 1).touch()

        def start():
            X.at([1, 2]).touch()
        """,
    )
    assert done.columns("Other")["key"].tolist() == [2, 3]
