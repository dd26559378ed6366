"""Installs packages from conda-forge, on a machine that has Python and no conda client.

It prints the pin and the SHA-256 of each package, as JSON. The work is done by py-rattler, which this script installs
for itself with pip.
"""

import argparse
import asyncio
import fcntl
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_RATTLER = "py-rattler==0.30.0"


def _make_rattler_importable() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rules_repro"
    directory = cache / _RATTLER.replace("==", "-")
    cache.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                # A distribution's Python may have no pip outside a virtual environment.
                subprocess.run([sys.executable, "-m", "venv", scratch], check=True, stdout=sys.stderr)
                pip = [f"{scratch}/bin/python", "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
                subprocess.run([*pip, f"--target={scratch}/site", _RATTLER], check=True, stdout=sys.stderr)
                os.rename(f"{scratch}/site", directory)
    sys.path.insert(0, str(directory))


async def _solve_and_install(args: argparse.Namespace) -> dict[str, str]:
    import rattler

    config = rattler.Config.load_from_default_locations("torch-repro")
    records = await rattler.solve(
        ["conda-forge"],
        # A lock writes a pin as conda's command line does. This is the spelling that py-rattler takes.
        [re.sub(r"^([^=]+)=([^=]+)=", r"\1 ==\2 ", spec) for spec in args.specs],
        gateway=rattler.Gateway.from_config(config),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    hashes = {f"{r.name.normalized}={r.version}={r.build}": r.sha256.hex() for r in records}
    for pin, digest in hashes.items():
        if args.hashes is not None and args.hashes.get(pin) != digest:
            raise ValueError(f"The lock does not list {pin} with the SHA-256 {digest}.")
    if args.prefix:
        await rattler.install(
            records,
            args.prefix,
            alternative_target_prefix=args.recorded_prefix,
            config=config,
            execute_link_scripts=True,
            show_progress=False,
        )
    return dict(sorted(hashes.items()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+", help="the packages, such as python=3.11")
    parser.add_argument("--prefix", help="where to install them; without it, they are only resolved")
    parser.add_argument("--recorded-prefix", help="the prefix to write into the installed files")
    parser.add_argument("--hashes", type=json.loads, help="the only pins to accept, with their SHA-256")
    args = parser.parse_args()
    try:
        _make_rattler_importable()
        hashes = asyncio.run(_solve_and_install(args))
    except Exception as error:  # py-rattler's errors have no base class of their own.
        print(f"The packages could not be installed from conda-forge: {error}", file=sys.stderr, flush=True)
        return 1
    print(json.dumps(hashes), flush=True)
    return 0


if __name__ == "__main__":
    # py-rattler's threads can still touch Python objects while the interpreter shuts down, and crash it.
    os._exit(main())
