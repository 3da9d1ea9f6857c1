"""Finding our packages `export` and `hw_sim` where a user's own file of such a name comes first on the path."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from pkgutil import walk_packages
from types import ModuleType

ROOT = Path(__file__).parents[1]


def find_siblings() -> None:
    if _is_hidden("hw_sim"):
        _load("hw_sim")
    if _is_hidden("export"):
        # Once `export.x` is loaded, Python finds its modules without `export`. So that name can stay the user's.
        theirs = sys.modules.pop("export", None)
        for part in walk_packages(_load("export").__path__, "export."):
            if part.ispkg or part.name.count(".") == 1:
                import_module(part.name)
        del sys.modules["export"]
        if theirs:
            sys.modules["export"] = theirs


def _is_hidden(name: str) -> bool:
    found = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    return not (found and found.origin and Path(found.origin).resolve().parent == (ROOT / name).resolve())


def _load(name: str) -> ModuleType:
    spec = PathFinder.find_spec(name, [str(ROOT)])
    assert spec and spec.loader
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
