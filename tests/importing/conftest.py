import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from importing.templates import FAILING, HEAD, MODERN, ONE_INPUT, indent
from support.commands import python
from support.in_process import replays_here  # noqa: F401
from torch_repro._cli.main import main
from torch_repro._importing.sources import checked, find_scripts
from torch_repro._importing.tasks import ReadOptions
from torch_repro._store.blobs import Blobs
from torch_repro._store.repro import Repro
from torch_repro._torch.worker.importing.reading import read


@pytest.fixture(scope="session")
def write_scripts(tmp_path_factory):
    def write(*forms):
        root = tmp_path_factory.mktemp("written")
        done = python(Path(__file__).with_name("write_scripts.py"), root, *forms)
        assert done.status == 0, done.stderr
        return root

    return write


@pytest.fixture(scope="session")
def written(write_scripts):
    """A directory for each tool and level, as torch leaves it."""
    return write_scripts("dynamo1", "dynamo2", "dynamo4", "aot1", "aot2", "aot4", "debug")


@pytest.fixture
def do_import(request, tmp_path, capsys):
    request.getfixturevalue("replays_here")

    def do_import(source, *flags):
        capsys.readouterr()
        status = main(["import", str(source), "--out", str(tmp_path / "out"), "--json", *map(str, flags)])
        out, err = capsys.readouterr()
        data = json.loads(out.splitlines()[-1])
        repros = [Repro.open(Path(path)) for path in data.get("repros", ())]
        return SimpleNamespace(status=status, out=out, err=err, data=data, repros=repros)

    return do_import


@pytest.fixture
def script(tmp_path):
    def script(body="return (torch.relu(x),)", params="x", setup="", held="", tail=None, **modern):
        given = {"arguments": ONE_INPUT, "keywords": f"backend={FAILING!r}"} | modern
        tail = tail or MODERN.format(**given | {"arguments": indent(given["arguments"], 4)})
        head = HEAD.format(setup=indent(setup, 0), held=indent(held, 8), params=params, body=indent(body, 8))
        (path := tmp_path / "script.py").write_text(head + indent(tail, 0))
        return path

    return script


@pytest.fixture
def reading(tmp_path):
    return lambda path: read(checked(*find_scripts(path)), ReadOptions(), Blobs((tmp_path / "blobs",)))
