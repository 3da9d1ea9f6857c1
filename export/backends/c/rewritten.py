"""A folder's sources as nmcil would write them. Only these are built without the user's trust."""

import shutil
import tempfile
import weakref
from functools import cached_property
from pathlib import Path

from export.backends.c.contents import NETWORK_FILE, Contents, digest_of
from export.backends.c.stored import Stored
from export.backends.c.writing import save_texts, sources_of
from export.model.metadata import Header


class Rewritten:
    """From the folder's stored network. It has no `sources` if that is missing or cannot be compiled."""

    def __init__(self, folder: Path, header: Header, contents: Contents) -> None:
        self.network: Stored | None
        try:
            self.network = Stored.from_bytes((folder / NETWORK_FILE).read_bytes(), header)
            self.sources = sources_of(self.network, header, contents.name)
        except Exception:  # an edit can break it in any number of ways
            self.network, self.sources = None, {}
        digests = contents.digests(folder)
        self.differing = [name for name, text in self.sources.items() if digests.get(name) != digest_of(text)]

    @property
    def matches(self) -> bool:
        """Whether the folder has the same in every file that gets compiled."""
        return bool(self.sources) and not any(name.endswith((".c", ".h")) for name in self.differing)

    @cached_property
    def path(self) -> Path:
        """A place with these sources, and no other file that a compiler could pick up."""
        path = Path(tempfile.mkdtemp(prefix="nmcil-"))
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
        save_texts(self.sources, path)
        return path
