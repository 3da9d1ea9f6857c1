"""The order in which a graph runs when each node takes all steps at once. Only a loop has to go step by step."""

from collections.abc import Mapping

Sources = Mapping[str, tuple[str, ...]]


def stages(sources: Sources) -> list[list[str]]:
    """Each stage is one node, or all the nodes of a loop in the graph's order. It takes input from earlier stages."""
    reach = {name: _ancestors(sources, name) for name in sources}
    ordered: list[list[str]] = []
    done: set[str] = set()

    def add(name: str) -> None:
        if name in sources and name not in done:
            stage = [each for each in sources if each in reach[name] and name in reach[each]]
            done.update(stage)
            for each in stage:
                for source in sources[each]:
                    add(source)
            ordered.append(stage)

    for name in sources:
        add(name)
    return ordered


def _ancestors(sources: Sources, name: str) -> set[str]:
    """The node, and all from which values reach it."""
    found, waiting = set(), [name]
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += sources.get(each, ())
    return found
