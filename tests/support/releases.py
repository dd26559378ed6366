"""A fixture that gives pip an index of made-up releases of torch."""

import zipfile

import pytest

from torch_repro._commands import releases
from torch_repro._workers.launch import installed_torch

OWN = releases.public_version(installed_torch())


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An index for the real pip. Its releases are this Python's torch under other names, and one that is broken."""
    (tmp_path / "index").mkdir()
    relabelled = (
        "import os, sys\n"
        "sys.path.remove(os.path.dirname(os.path.dirname(__file__)))\n"
        "del sys.modules['torch']\n"
        "import torch\n"
        "torch.__version__ = type(torch.__version__)({0!r})\n"
    )
    for version in ("2.9.0", OWN, "3.0.0.dev20270101", "3.0.0", "3.1.0"):
        code = "raise ImportError('no libcudnn')" if "dev" in version else relabelled.format(version)
        with zipfile.ZipFile(tmp_path / f"index/torch-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("torch/__init__.py", code)
            wheel.writestr("torch/version.py", f"__version__ = {version!r}")
            info = f"torch-{version}.dist-info"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    variables = {"PIP_CONFIG_FILE": "/dev/null", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path / "index"}
    for name, value in (variables | {"XDG_CACHE_HOME": tmp_path / "cache"}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("PIP_CONSTRAINT", raising=False)
