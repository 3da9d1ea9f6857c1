"""Finding our packages `export` and `hw_sim` where a user's own file of such a name comes first on the path."""

import sys
from importlib.machinery import PathFinder
from importlib.util import LazyLoader, find_spec, module_from_spec
from pathlib import Path
from pkgutil import iter_modules

ROOT = Path(__file__).parents[1]


def find_siblings() -> None:
    """Python takes `export.x` from sys.modules without a look at `export`, so that name can stay the user's."""
    if _is_hidden("hw_sim"):
        _register("hw_sim", ROOT)
    if _is_hidden("export"):
        for part in iter_modules([str(ROOT / "export")], "export."):
            _register(part.name, ROOT / "export")


def _is_hidden(name: str) -> bool:
    found = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    return not (found and found.origin and Path(found.origin).resolve().parent == (ROOT / name).resolve())


def _register(name: str, folder: Path) -> None:
    spec = PathFinder.find_spec(name, [str(folder)])
    assert spec and spec.loader
    spec.loader = LazyLoader(spec.loader)
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
