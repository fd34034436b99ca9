"""Reads the exports with protoc and Google's protobuf library, and checks their references."""
import functools
import gzip
import os
import re
import tempfile
from collections import Counter, defaultdict, namedtuple
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory

import perf_script_rules
from harness import HERE, run

PPROF_PROTO = Path("/usr/share/gocode/src/github.com/google/pprof/proto/profile.proto")
PERFETTO_PROTO = Path(os.environ.get("PERFETTO_PROTO", HERE / "perfetto_subset.proto")).resolve()
OTLP_PROTO = HERE / "otlp_subset.proto"
SLICE_BEGIN, SLICE_END, INSTANT = 1, 2, 3
STATE_CLEARED, NEEDS_STATE = 1, 2

Frame = namedtuple("Frame", "name address module build_id file line")
Event = namedtuple("Event", "name start end stack arguments")
Sample = namedtuple("Sample", "time tid weight stack")


@functools.cache
def message_class(schema, name):
    with tempfile.NamedTemporaryFile() as compiled:
        run("protoc", f"-I{schema.parent}", schema, "-o", compiled.name)
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(compiled.name).read_bytes()).file
    return message_factory.GetMessages(files)[name]


def decode(schema, name, data):
    Path("message").write_bytes(data)
    with open("message", "rb") as source:
        text = run("protoc", f"-I{schema.parent}", schema, f"--decode={name}", stdin=source)
    assert "UTF-8" not in text.stderr
    assert not re.search(r"^ *\d+[: ]", text.stdout, re.M), "a field that the schema does not have"
    return message_class(schema, name).FromString(data)


def names(stack):
    return [frame.name for frame in stack]


def by_id(messages):
    """Parca takes a pprof table only if its ids are 1, 2, 3 and so on."""
    assert [message.id for message in messages] == list(range(1, len(messages) + 1))
    return {message.id: message for message in messages}


class Profile:
    def total(self, kind, **labels):
        return sum(value for value, _ in self.stacks(kind, **labels))

    def folded(self, kind, **labels):
        """Each stack's value, by its names from the root."""
        sums = Counter()
        for value, stack in self.stacks(kind, **labels):
            sums[";".join(names(stack))] += value
        return +sums


class Pprof(Profile):
    def __init__(self, path):
        self.profile = decode(PPROF_PROTO, "perftools.profiles.Profile",
                              gzip.decompress(Path(path).read_bytes()))
        self.text = text = list(self.profile.string_table)
        assert text[0] == "" and len(set(text)) == len(text)
        self.types = [(text[each.type], text[each.unit]) for each in self.profile.sample_type]
        functions, mappings = by_id(self.profile.function), by_id(self.profile.mapping)
        self.frames = {}
        for number, location in by_id(self.profile.location).items():
            mapping = location.mapping_id and mappings[location.mapping_id]
            module = (text[mapping.filename], text[mapping.build_id]) if mapping else ("", "")
            self.frames[number] = [
                Frame(text[functions[line.function_id].name], location.address, *module,
                      text[functions[line.function_id].filename], line.line)
                for line in reversed(location.line)]
        assert {at for sample in self.profile.sample for at in sample.location_id} == {*self.frames}

    def stacks(self, kind, **labels):
        """Pairs of a value and frames from the root, for the samples with these labels."""
        column, result = [name for name, _ in self.types].index(kind), []
        for sample in self.profile.sample:
            assert len(sample.value) == len(self.types)
            own = {self.text[each.key]: self.text[each.str] or each.num for each in sample.label}
            assert len(own) == len(sample.label) and "" not in own
            if labels.items() <= own.items():
                stack = [frame for at in reversed(sample.location_id) for frame in self.frames[at]]
                result.append((sample.value[column], stack))
        return result


class Otlp(Profile):
    """Checks the rules for the dictionary: a null entry first, and none twice or unused."""

    def __init__(self, path):
        self.data = decode(OTLP_PROTO, "otlp.Data", Path(path).read_bytes())
        self.text, self.used = list(self.data.dictionary.string_table), defaultdict(set)
        # Each resource's attributes, and its profiles by their type's name.
        self.groups = []
        self.frame_types = {}
        for group in self.data.resource_profiles:
            resource = {pair.key: pair.value.string_value for pair in group.resource.attributes}
            assert len(resource) == len(group.resource.attributes)
            [scope] = group.scope_profiles
            self.types = [self.type(profile.sample_type) for profile in scope.profiles]
            self.groups.append((resource, dict(zip(dict(self.types), scope.profiles, strict=True))))
            for profile in scope.profiles:
                self.type(profile.period_type), self.attributes(profile)
        self.resource, self.profiles = self.groups[0]
        for kind in self.profiles:
            self.stacks(kind)
        assert len(self.data.dictionary.ListFields()) == 7
        for field, entries in self.data.dictionary.ListFields():
            null, *_ = shown = list(map(str, entries))
            assert null == "" or field.name == "link_table"
            assert len(set(shown)) == len(shown)
            assert self.used[field.name] | {0} == set(range(len(entries)))

    def get(self, table, index):
        self.used[f"{table}_table"].add(index)
        return getattr(self.data.dictionary, f"{table}_table")[index]

    def type(self, pair):
        return self.get("string", pair.type_strindex), self.get("string", pair.unit_strindex)

    def attributes(self, owner):
        pairs = [self.get("attribute", index) for index in owner.attribute_indices]
        found = {self.get("string", pair.key_strindex):
                 getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}
        assert len(found) == len(pairs)
        return found

    def frames(self, location):
        mapping = self.get("mapping", location.mapping_index)
        module = (self.get("string", mapping.filename_strindex),
                  self.attributes(mapping).get("process.executable.build_id.gnu", ""))
        kind = self.attributes(location).get("profile.frame.type")
        assert kind == "kernel" or module[0] != "[kernel]"
        for line in reversed(location.lines):
            function = self.get("function", line.function_index)
            self.frame_types[self.text[function.name_strindex]] = kind
            yield Frame(self.get("string", function.name_strindex), location.address, *module,
                        self.get("string", function.filename_strindex), line.line)

    def stacks(self, kind, **labels):
        result = []
        for resource, sample in ((resource, sample) for resource, profiles in self.groups
                                 for sample in profiles[kind].samples):
            [value], own = sample.values, self.attributes(sample)
            assert not own.keys() & resource.keys()
            if labels.items() <= {**resource, **own}.items():
                locations = self.get("stack", sample.stack_index).location_indices
                result.append((value, [frame for at in reversed(locations)
                                       for frame in self.frames(self.get("location", at))]))
        return result


class Perfetto:
    """Follows the packets in order, so whatever is used before it is defined is a KeyError."""

    def __init__(self, path):
        self.packets = decode(PERFETTO_PROTO, "perfetto.protos.Trace",
                              Path(path).read_bytes()).packet
        self.tables, self.tracks, self.begun, self.counts = defaultdict(dict), {}, {}, {}
        self.threads, self.processes, self.flows = {}, {}, defaultdict(list)
        self.slices, self.instants = defaultdict(list), defaultdict(list)
        self.samples, self.lost = [], 0
        sequence = 0
        for packet in self.packets:
            assert packet.sequence_flags in (STATE_CLEARED, NEEDS_STATE)
            if packet.sequence_flags == STATE_CLEARED:
                sequence, self.tables, self.counts = sequence + 1, defaultdict(dict), {}
            assert packet.trusted_packet_sequence_id == sequence > 0
            for field, entries in packet.interned_data.ListFields():
                for entry in entries:
                    assert entry.iid and entry.iid not in self.tables[field.name]
                    self.tables[field.name][entry.iid] = entry
            if packet.HasField("track_descriptor"):
                self.describe(packet.track_descriptor)
            elif packet.HasField("track_event"):
                self.add_event(packet.timestamp, packet.track_event)
            elif packet.HasField("perf_sample"):
                self.add_sample(packet.timestamp, packet.perf_sample)
        assert not self.begun

    def describe(self, track):
        self.tracks[track.uuid] = track.thread.tid or track.name
        if track.HasField("process"):
            self.processes[track.process.pid] = track.process.process_name
        elif track.HasField("thread"):
            assert track.thread.pid in self.processes
            self.threads[track.thread.tid] = track.thread.thread_name

    def frame(self, number):
        def text(table, number):
            return self.tables[table][number].str

        frame = self.tables["frames"][number]
        mapping = self.tables["mappings"][frame.mapping_id]
        path = b"".join(b"/" + text("mapping_paths", part) for part in mapping.path_string_ids)
        source = text("source_paths", frame.source_path_iid) if frame.source_path_iid else b""
        return Frame(text("function_names", frame.function_name_id).decode(), frame.rel_pc,
                     path.decode(), text("build_ids", mapping.build_id).hex(), source.decode(),
                     frame.line_number)

    def stack(self, number):
        return list(map(self.frame, self.tables["callstacks"][number].frame_ids)) if number else []

    def add_event(self, time, event):
        track = self.tracks[event.track_uuid]
        if event.type == SLICE_END:
            self.slices[track].append(self.begun.pop(track)._replace(end=time))
            return
        made = Event(self.tables["event_names"][event.name_iid].name, time, time,
                     names(self.stack(event.callstack_iid)),
                     {each.name: each.uint_value for each in event.debug_annotations})
        if event.type == SLICE_BEGIN:
            assert track not in self.begun
            assert all(earlier.end <= time for earlier in self.slices[track][-1:])
            self.begun[track] = made
        else:
            assert event.type == INSTANT
            self.instants[track].append(made)
        for flow in [*event.flow_ids, *event.terminating_flow_ids]:
            assert len(self.flows[flow]) == (flow in event.terminating_flow_ids)
            self.flows[flow].append((track, time))

    def add_sample(self, time, sample):
        self.lost += sample.kernel_records_lost
        if not sample.kernel_records_lost:
            assert sample.tid in self.threads
            weight = sample.timebase_count - self.counts.get(sample.cpu, 0)
            self.counts[sample.cpu] = sample.timebase_count
            self.samples.append(Sample(time, sample.tid, weight, self.stack(sample.callstack_iid)))


def read_perf_script(path, kinds=1):
    """Each event's heading, as a dictionary, and its frames from the root."""
    *blocks, rest = Path(path).read_text(encoding="utf-8").split("\n\n")
    assert rest == ""
    events = []
    for block in blocks:
        first, *lines = block.split("\n")
        heading = re.fullmatch(r"(?P<thread>[^#\s].*) (?P<pid>\d+)/(?P<tid>\d+) \[\d{3,}\] "
                               r"(?P<time>\d+\.\d{6}): +(?P<period>\d+) (?P<event>\S+): ", first)
        frames = [re.fullmatch(r"\t *([0-9a-f]+) (.+)\+0x[0-9a-f]+ \((.+)\)", line)
                  for line in lines]
        events.append((heading.groupdict(), [Frame(frame[2], int(frame[1], 16), frame[3], "", "", 0)
                                             for frame in reversed(frames)]))
    perf_script_rules.check(events, kinds)
    return events
