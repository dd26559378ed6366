"""The documented attributes and settings of the Buck2 macro reach the rules that it declares."""

from targets.buck import Package
from targets.samples import write_sample

ATTRIBUTES = """\
    deps = ["//ops:ops"],
    exec_properties = {"Memory": "large"},
    labels = ["nightly"],
    rounds = 2,
    visibility = ["PUBLIC"],
"""


def test_attributes_and_settings_reach_the_targets(tmp_path):
    file = write_sample(tmp_path / "x", build_system="buck2", torch="1.0").path / "BUCK"
    file.write_text(file.read_text().replace("    torch =", f"{ATTRIBUTES}    torch ="))
    targets = Package(file.parent, toolchains="1.0=//:torch", use_case="ours", queries_per_round="7").targets
    for name in ("x", "x.minify", "x.analyze", "x.test"):
        assert ("nightly" in targets[name]["labels"], targets[name]["visibility"]) == (True, ["PUBLIC"])
    assert targets["_x.program"]["deps"][-1] == "//ops:ops"
    assert targets["x.test"]["remote_execution"] == {"capabilities": {"Memory": "large"}, "use_case": "ours"}
    assert [name for name in targets if ".round" in name] == ["_x.round1"]
    assert "--max-queries=7 " in targets["x.minify"]["cmd"]
