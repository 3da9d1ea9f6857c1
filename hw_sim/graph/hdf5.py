"""Reading a NIR file's HDF5 entries. A small file can claim any size, so each is checked before it is unpacked."""

import zlib
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5z

from hw_sim.errors import InputError
from hw_sim.graph.limits import MAX_BYTES, MAX_NESTING, MAX_NODES, MAX_OTHER_BYTES, check_limit

Entries = dict[str, Any]  # a group's data sets, and its groups as further Entries

_ENTRIES_A_NODE = 16  # its type, parameters and metadata
_METADATA_DEPTH = 8
_COMPRESSORS = {h5z.FILTER_DEFLATE, h5z.FILTER_LZF, h5z.FILTER_SZIP}  # those that nir.write offers
_MAX_CHUNKS = 2**16  # of one array. HDF5 takes a few kB for each while it reads.
_MAX_COLUMNS = 16
_SMALL_CHUNK = 2**20  # in bytes
_DEFLATE_RATIO = 1032  # the most that it can compress by


class GroupReader:
    """The `entries` under a group, as yet unread. None of them leads to another file."""

    def __init__(self, root: h5py.Group) -> None:
        self._file_size = root.file.id.get_filesize()
        self._seen: set[h5py.Group] = set()
        self._count = self._array_bytes = self._other_bytes = 0
        self.entries = self._list(root, 0)

    def read(self, data: h5py.Dataset) -> Any:
        """A parameter's values, as nir reads them."""
        if data.size:
            _check_storage(data)
        value = data[()]
        return value.decode() if isinstance(value, bytes) else value

    def read_other(self, data: h5py.Dataset) -> Any:
        """Text, edges, shapes and metadata, which share one small limit."""
        self._spend(data.nbytes if data.size else 0)
        if data.size and data.dtype.hasobject:
            _check_storage(data)
            if (width := prod(data.shape[1:])) > _MAX_COLUMNS:
                raise _refusal(data.name, f"is a table of text with more than {_MAX_COLUMNS} columns")
            # No header states a string's length, and each can be as long as the file.
            rows = max(MAX_OTHER_BYTES // (width * self._file_size), 1)
            for part in [slice(n, n + rows) for n in range(0, len(data), rows)] if data.ndim else [()]:
                self._spend(sum(map(len, np.asarray(data[part], object).flat)))
        return self.read(data)

    def _spend(self, size: int) -> None:
        self._other_bytes += size
        check_limit("the size of its text and metadata in bytes", self._other_bytes, MAX_OTHER_BYTES)

    def _list(self, group: h5py.Group, depth: int) -> Entries:
        if group in self._seen:
            raise InputError(
                f"The graph may be too large: its group {group.name!r} is linked in again, and could repeat "
                "without end. Write it again with nir.write."
            )
        self._seen.add(group)
        self._count += len(group)
        check_limit("the number of entries", self._count, MAX_NODES * _ENTRIES_A_NODE)
        check_limit("the depth of nested groups", depth, 2 * MAX_NESTING + _METADATA_DEPTH)
        if group.name.endswith("/nodes"):
            check_limit("the number of nodes", len(group), MAX_NODES)
        entries: Entries = {}
        for name in group:
            item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
            if isinstance(item, h5py.Group):
                entries[name] = self._list(item, depth + 1)
                continue
            if not isinstance(item, h5py.Dataset) or item.external or item.is_virtual:
                raise _refusal(name, "links to data elsewhere")
            if item.dtype.hasobject and not h5py.check_string_dtype(item.dtype):
                raise _refusal(name, "holds neither numbers nor text")
            self._array_bytes += item.nbytes if item.size else 0
            check_limit("the size of its arrays in bytes", self._array_bytes, MAX_BYTES)
            entries[name] = item
        return entries


def _check_storage(data: h5py.Dataset) -> None:
    """Refuses values that the file does not hold, and chunks that would unpack to more than their array needs."""
    if data.chunks is None:
        if not data.id.get_storage_size():
            raise _refusal(data.name, "claims values that the file does not hold")
        return
    layout = data.id.get_create_plist()
    filters = [layout.get_filter(index)[0] for index in range(layout.get_nfilters())]
    compressors = [each for each in filters if each not in (h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32)]
    if len(compressors) > 1 or not _COMPRESSORS.issuperset(compressors):
        raise _refusal(data.name, "is compressed in a way that nir does not use")
    count = prod(-(-side // chunk) for side, chunk in zip(data.shape, data.chunks, strict=True))
    size = prod(data.chunks) * (16 if data.dtype.hasobject else data.dtype.itemsize)
    if count > _MAX_CHUNKS or size > max(2 * data.nbytes, _SMALL_CHUNK):
        raise _refusal(
            data.name, f"is stored in {count:,} chunks of {size:,} bytes, which do not suit its size"
        )
    chunks: list[Any] = []
    data.id.chunk_iter(chunks.append)
    if len(chunks) < count:
        raise _refusal(data.name, "claims values that the file does not hold")
    for chunk in chunks:
        # HDF5 unpacks a chunk to its end, however small that claims to be.
        is_too_long = chunk.size > 2 * size + 1024
        if (
            not is_too_long
            and h5z.FILTER_DEFLATE in filters
            and chunk.size * _DEFLATE_RATIO > MAX_OTHER_BYTES
        ):
            skipped, packed = data.id.read_direct_chunk(chunk.chunk_offset)
            is_deflated = not skipped >> filters.index(h5z.FILTER_DEFLATE) & 1
            is_too_long = is_deflated and len(zlib.decompressobj().decompress(packed, 2 * size)) == 2 * size
        if is_too_long:
            raise _refusal(data.name, "unpacks to more than its shape holds")


def _refusal(name: str, fault: str) -> InputError:
    return InputError(f"Its entry {name!r} {fault}. Write it again with nir.write.")
