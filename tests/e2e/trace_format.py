"""A strict reader of closed traces, written from docs/trace-format.md and not from the C code."""
import io
import struct
from collections import Counter
from dataclasses import dataclass

import xxhash
import zstandard

MANIFEST, RECORDS, FOOTER = 1, 2, 3
FLAG, TEXT, BINARY, NUMBERS = 4, 1, 5, 9
FILE_HEADER = struct.Struct("<8sI")
CHUNK_HEADER = struct.Struct("<4sHHIIIIQQ")
CHECKSUM = struct.Struct("<Q")
TRAILER = struct.Struct("<Q8s")


class Cursor(io.BytesIO):
    def more(self):
        return self.tell() < len(self.getbuffer())

    def take(self, size):
        data = self.read(size)
        assert len(data) == size
        return data

    def unpack(self, layout):
        return layout.unpack(self.take(layout.size))

    def uleb(self):
        value = shift = 0
        while (byte := self.take(1)[0]) & 0x80:
            value |= (byte & 0x7f) << shift
            shift += 7
        return value | byte << shift

    def counted(self):
        return self.take(self.uleb())

    def ulebs(self):
        numbers = []
        while self.more():
            numbers.append(self.uleb())
        return numbers


def uleb(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7f | 0x80]) + uleb(value >> 7)


def checksum(header, body):
    return xxhash.xxh64_intdigest(body, seed=xxhash.xxh64_intdigest(header))


@dataclass
class Chunk:
    offset: int
    kind: int
    flags: int
    first: int
    last: int
    sequence_point: bytes
    contents: bytes

    @property
    def reset(self):
        return bool(self.flags & 1)


def read_chunks(data):
    source = Cursor(data)
    assert source.unpack(FILE_HEADER) == (b"RINGSIDE", 1)
    chunks = []
    while not chunks or chunks[-1].kind != FOOTER:
        offset = source.tell()
        header = source.take(CHUNK_HEADER.size)
        magic, kind, flags, number, point, stored, size, first, last = CHUNK_HEADER.unpack(header)
        (expected,), body = source.unpack(CHECKSUM), source.take(stored)
        assert (magic, number, checksum(header, body)) == (b"RSCK", len(chunks), expected)
        contents = zstandard.ZstdDecompressor().decompress(body[point:], max_output_size=size)
        assert len(contents) == size
        chunks.append(Chunk(offset, kind, flags, first, last, body[:point], contents))
    assert source.unpack(TRAILER) == (chunks[-1].offset, b"RSIDEEND") and not source.more()
    return chunks


def write_chunks(chunks):
    """The inverse, for making traces whose checksums hold whatever is in them."""
    data = bytearray(FILE_HEADER.pack(b"RINGSIDE", 1))
    for number, chunk in enumerate(chunks):
        offset = len(data)
        body = chunk.sequence_point + zstandard.ZstdCompressor().compress(chunk.contents)
        header = CHUNK_HEADER.pack(b"RSCK", chunk.kind, chunk.flags, number,
                                   len(chunk.sequence_point), len(body), len(chunk.contents),
                                   chunk.first, chunk.last)
        data += header + CHECKSUM.pack(checksum(header, body)) + body
    return bytes(data + TRAILER.pack(offset, b"RSIDEEND"))


def read_manifest(chunk):
    assert chunk.kind == MANIFEST
    source, types = Cursor(chunk.contents), {}
    while source.more():
        number, _, name = source.uleb(), source.uleb(), source.counted().decode()
        types[number] = name, [(source.counted().decode(), source.uleb())
                               for _ in range(source.uleb())]
    return types


def shown(text):
    return "".join(f"\\x{ord(c):02x}" if c < " " or c == "\x7f" else c
                   for c in text.decode(errors="backslashreplace"))


def read_field(source, kind):
    if kind & 3 == 0:
        value = source.uleb()
        return bool(value) if kind == FLAG else hex(value) if value >> 63 else value
    data = source.counted()
    return {TEXT: shown, BINARY: bytes.hex, NUMBERS: lambda raw: Cursor(raw).ulebs()}[kind](data)


def read_records(chunk, types):
    source, time = Cursor(chunk.contents), chunk.first
    while source.more():
        tag = source.uleb()
        name, fields = types[tag >> 2]
        record = {"type": name}
        if tag & 1:
            record["time"] = time = time + source.uleb()
        if tag & 2:
            record["late"] = source.uleb()
        values = Cursor(source.counted())
        record.update((field, read_field(values, kind)) for field, kind in fields)
        assert not values.more()
        yield record


class Definitions:
    def __init__(self):
        self.tables = {"string": [None], "module": [None], "frame": [None], "stack": [[]]}

    def label(self, frame):
        name = frame["name"] and self.tables["string"][frame["name"]]["text"]
        if frame["kind"] == 2:
            return f"[incomplete: {name}]"
        if not name:
            module = self.tables["module"][frame["module"]]
            start = frame["function"]
            name = (f"{module['path'].rpartition('/')[2] if module else '[unknown]'}"
                    f"+{start if isinstance(start, str) else hex(start)}")
        if frame.get("inlined"):
            return name + "_[i]"
        return name + {1: "_[k]", 3: "_[a]", 4: "_[j]", 5: "_[j]"}.get(frame["kind"], "")

    def resolve(self, record):
        """Takes in a definition, and adds to any record what `ringside dump` adds."""
        kind, stacks = record["type"], self.tables["stack"]
        if kind == "stack":
            names = stacks[record["parent"]]
            for frame in record["frames"]:
                names = [*names, self.label(self.tables["frame"][frame])]
                stacks.append(names)
        elif kind in self.tables:
            self.tables[kind].append(record)
        if kind in self.tables:
            record["id"] = len(self.tables[kind]) - 1
        elif "stack" in record:
            record["stack"] = stacks[record["stack"]]
        elif kind == "mapping":
            module = self.tables["module"][record["module"]]
            record.update(path=module["path"], build_id=module["build_id"])
        for field in {"kind", "task_kind"} & record.keys() if "task" in record else ():
            record[field] = self.tables["string"][record[field]]["text"] if record[field] else ""
        if "labels" in record:
            lines = filter(None, record["labels"].split("\\x0a"))
            record["labels"] = dict(line.split("=", 1) for line in lines)
        return record


def read_trace(data):
    """Returns each chunk after the manifest, with its records. It checks recaps."""
    manifest, *chunks = read_chunks(data)
    types, result = read_manifest(manifest), []
    assert chunks[0].reset
    counts = Counter()
    for number, chunk in enumerate(chunks, 1):
        if chunk.reset:
            definitions, reset = Definitions(), number
        records = list(read_records(chunk, types))
        if records[0]["type"] == "recap":
            assert records.pop(0) == {
                "type": "recap", "reset": reset,
                **{f"{name}s": len(table) - 1 for name, table in definitions.tables.items()},
                "names": sum(counts[name] for name in ("process", "thread", "fork", "exec")),
                "settings": counts["start"] + counts["settings"]}
        counts.update(each["type"] for each in records)
        result.append((chunk, [definitions.resolve(each) for each in records]))
    return result
