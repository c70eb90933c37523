"""The expected numbers are those printed in Report 005, sections 2 to 5."""

from experiments import takeover as model


def cells(table):
    return [row.strip("| ").split(" | ")[1:] for row in table.splitlines()[2:]]


def counts(table):
    return [list(map(int, row)) for row in cells(table)]


def test_there_are_104_scenarios():
    assert [len(model.orders(restart=restart)) for restart in (False, True)] == [4, 15]
    assert "104 scenarios:\n76 takeovers, 10 partitions and 18 stale results" in model.report()


def test_takeovers_count_as_in_the_report():
    assert counts(model.takeover_table()) == [
        [3, 4, 12, 15],
        [0, 4, 0, 15],
        [0, 0, 3, 7],
        [0, 0, 0, 0],
    ]


def test_effects_count_as_in_the_report_and_the_new_owner_is_always_answered():
    assert cells(model.effects_table()) == [
        ["3 in 4", "3 in 15", "19"],
        ["2 in 3, 3 in 1", "2 in 12, 3 in 3", "19"],
        ["1 in 4", "1 in 8, 2 in 7", "19"],
        ["1 in 4", "1 in 15", "19"],
    ]


def test_partitions_count_as_in_the_report():
    assert counts(model.partition_table()) == [[4, 0, 3], [0, 1, 1]]


def test_stale_results_count_as_in_the_report():
    assert counts(model.stale_table()) == [[0, 6, 0], [6, 0, 1], [0, 0, 1]]


def test_a_fence_stops_the_old_owner_but_not_a_repeat():
    assert model.play("FONR", model.COORDINATOR)["O"] == "runs"
    fates = model.play("FONR", model.FENCE)
    assert [fates[event] for event in "ONR"] == ["is refused", "runs", "runs"]


def test_a_forgetful_resource_lets_the_old_owner_back_in():
    fates = model.play("FNRXO", model.MEMORY)
    assert [fates[event] for event in "NRO"] == ["runs", "gets the receipt", "runs"]


def test_the_old_owner_can_run_before_the_fence_under_the_best_policy():
    fates = model.play("OFNR", model.DURABLE)
    assert [fates[event] for event in "ONR"] == ["runs", "gets the receipt", "gets the receipt"]


def test_the_artifact_is_what_the_model_writes():
    assert model.ARTIFACT.read_text(encoding="utf-8") == model.report()
