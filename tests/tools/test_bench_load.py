import pytest


@pytest.mark.slow
def test_the_benchmark_reports_every_target(cli):
    sizes = ["--pairs", 64, "--rounds", 1, "--objects", 300, "--models", 2, "--workers", 1]
    result = cli("bench", "load", *sizes, "--json").json
    assert result["opening"]["views"] == 15_000
    assert [run["models"] for run in result["building"]["runs"]] == [2, 20]
    assert len(result["targets"]) == 9 and all(row["value"] > 0 for row in result["targets"])
