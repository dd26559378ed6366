"""`python -m benchmarks.triton_peer DEVICE`: our minifier and torch's, on a wrong relu in a Triton kernel."""

import sys
import tempfile
from pathlib import Path

from benchmarks.ours import minify_cold
from benchmarks.peer import minify_with_torch, write_launcher
from benchmarks.running import TORCH_REPRO, print_table, run

_JOB = Path(__file__).parents[2] / "tests" / "gpu" / "programs" / "planted.py"
_OPTIONS = {"triton.inject_relu_bug_TESTING_ONLY": "accuracy"}
# A machine with a GPU is often lent for minutes.
_PEER_SECONDS = 120


def main() -> None:
    program = [sys.executable, _JOB, sys.argv[1], "wrong_result"]
    with tempfile.TemporaryDirectory() as temporary:
        place = Path(temporary)
        captured = run([*TORCH_REPRO, "capture", "--json", "--", *program], place / "capture.log")
        if not captured.data.get("repros"):
            raise SystemExit(captured.output)
        ours = minify_cold(place / captured.data["repros"][0], place / "ours")
        launcher = write_launcher(program, "accuracy", _OPTIONS, place / "peer-capture")
        peer = minify_with_torch(launcher, place / "peer", _PEER_SECONDS)
    row = {
        "device": sys.argv[1] if sys.argv[1] != "cpu" else "Triton's interpreter",
        "our seconds": ours.seconds,
        "our ops": ours.data["ops_after"],
        "torch's minifier": peer.state,
        "its seconds": peer.seconds,
        "its ops": peer.ops,
        "ratio": peer.seconds / ours.seconds if peer.state != "failed" else None,
    }
    print_table([row])


if __name__ == "__main__":
    main()
