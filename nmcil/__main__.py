"""The `nmcil` command, and `python -m nmcil`."""

from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def main() -> None:
    """Takes cli.py from beside this package, since a user's own may be first on the path."""
    spec = PathFinder.find_spec("cli", [str(Path(__file__).parents[1])])
    assert spec and spec.loader
    spec.loader.exec_module(cli := module_from_spec(spec))
    cli.main()


if __name__ == "__main__":
    main()
