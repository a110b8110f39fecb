import json
from dataclasses import replace

from iebench.tools import miniature


def test_the_chain_runs_to_a_report_and_resumes(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(
        miniature.SCALES, "tiny", replace(miniature.SCALES["tiny"], objects=48, views=4, batch_size=16, epochs=2)
    )
    assert cli("miniature", "--out", tmp_path, "--json").json["runs"] == ["random", "sie"]
    results = json.loads((tmp_path / "runs/sie-seed0/results.json").read_text())
    assert f"| sie | {results['metrics']['top1']:.1f} [" in (tmp_path / "report.md").read_text()
    finished = {
        path: path.stat().st_mtime_ns for name in ["checkpoint.pt", "results.json"] for path in tmp_path.rglob(name)
    }
    cli("miniature", "--out", tmp_path)
    assert len(finished) == 3 and finished == {path: path.stat().st_mtime_ns for path in finished}
    assert "simclr" in cli("miniature", "--methods", "simclear", expect=2).err
