"""
A store that applies Pyroscope's rules and default limits, as its source has them (pkg/validation,
pkg/distributor, pkg/ingester), and keeps what Pyroscope would keep.
"""
import gzip
import json
import re
import threading
import time
from collections import Counter, defaultdict

from export_readers import OTLP_PROTO, PPROF_PROTO, message_class
from services import Store

MIB = 1 << 20
CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"
COUNTS = "process_cpu:samples:count:cpu:nanoseconds"


def within(stacks, frame):
    return Counter({stack: value for stack, value in stacks.items() if f";{frame};" in f"{stack};"})


class Refusal(Exception):
    """`code` is that of the Connect protocol. `is_invalid` marks a failed validation."""

    def __init__(self, code, message, is_invalid=False):
        self.code, self.message, self.is_invalid = code, message, is_invalid


def quoted(labels):
    return "'{%s}'" % ", ".join(f"{key}={json.dumps(labels[key])}" for key in sorted(labels))


def invalid(labels, complaint, code="invalid_argument"):
    return Refusal(code, f"the profile with labels {quoted(labels)} {complaint}", is_invalid=True)


def parse_name(name):
    parts = re.fullmatch(r"([\w./-]+)\{([^}]*)\}", name, re.ASCII)
    labels = dict(pair.split("=", 1) for pair in parts[2].split(",") if pair) if parts else {"": ""}
    if not all(re.fullmatch(r"[\w.]+", key, re.ASCII) for key in labels):
        raise ValueError(name)
    return {"service_name": parts[1], **labels}


def kind_of_pprof(types):
    if "wall" in types:
        return "wall"
    return "process_cpu" if "samples" in types or "cpu" in "".join(types) else types[-1]


def plain(value):
    return str(getattr(value, value.WhichOneof("value")))


class Converter:
    """Makes an OTLP profile into pprof, wasting as much room as Pyroscope does."""

    def __init__(self, tables, source):
        self.tables, self.result = tables, message_class(PPROF_PROTO, "perftools.profiles.Profile")(
            time_nanos=source.time_unix_nano, duration_nanos=source.duration_nano,
            period=source.period)
        self.strings, self.locations, self.functions, self.mappings = {"": 0}, {}, {}, {}
        text = tables.string_table
        own = text[source.sample_type.type_strindex], text[source.sample_type.unit_strindex]
        period = text[source.period_type.type_strindex], text[source.period_type.unit_strindex]
        shape = own + (period if source.period else ("", ""))
        self.kind, scale = shape[2], 1
        if shape == ("samples", "count", "cpu", "nanoseconds"):
            self.kind, scale, own = "process_cpu", source.period, period
        elif shape == ("off_cpu", "nanoseconds", "", ""):
            self.kind = "off_cpu"
        self.result.sample_type.add(type=self.string(own[0]), unit=self.string(own[1]))
        self.result.period_type.type, self.result.period_type.unit = map(self.string, period)
        for sample in source.samples:
            self.add_sample(sample, scale)
        self.result.string_table.extend(self.strings)

    def string(self, text):
        return self.strings.setdefault(text, len(self.strings))

    def copy_string(self, index):
        return self.string(self.tables.string_table[index])

    def add_sample(self, sample, scale):
        stack = self.tables.stack_table[sample.stack_index].location_indices[:]
        for index in {self.tables.location_table[at].mapping_index for at in set(stack)}:
            mapping = self.tables.mapping_table[index]
            self.mappings[index] = len(self.result.mapping) + 1
            self.result.mapping.add(id=self.mappings[index], memory_limit=mapping.memory_limit,
                                    filename=self.copy_string(mapping.filename_strindex),
                                    build_id=1, has_functions=True, has_filenames=True)
        made = self.result.sample.add(
            value=[value * scale for value in sample.values],
            location_id=[self.locations.get(at) or self.add_location(at) for at in stack])
        for pair in map(self.tables.attribute_table.__getitem__, sample.attribute_indices):
            made.label.add(key=self.copy_string(pair.key_strindex),
                           str=self.string(plain(pair.value)))

    def add_location(self, index):
        source = self.tables.location_table[index]
        self.locations[index] = len(self.locations) + 1
        made = self.result.location.add(id=self.locations[index], address=source.address,
                                        mapping_id=self.mappings[source.mapping_index])
        for line in source.lines:
            if line.function_index not in self.functions:
                function = self.tables.function_table[line.function_index]
                self.functions[line.function_index] = len(self.functions) + 1
                self.result.function.add(id=len(self.functions),
                                         name=self.copy_string(function.name_strindex),
                                         filename=self.copy_string(function.filename_strindex))
            made.line.add(function_id=self.functions[line.function_index], line=line.line)
        return made.id


class Pyroscope(Store):
    """
    `old` is how it behaves up to 2.0: a rate limit has no status of its own, and keys are made
    plain. `fault` gets each series' labels, and may raise a Refusal as a part behind it would.
    """
    burst, rate, max_size, max_samples, max_series = 2 * MIB, 4 * MIB, 4 * MIB, 16000, 5000
    max_age, write_time, old = 3600, 0, False

    def __init__(self, fault=lambda labels: None, port=0, **settings):
        super().__init__(port=port)
        assert all(hasattr(self, name) for name in settings)
        vars(self).update(settings)
        self.fault, self.lock = fault, threading.Lock()
        self.tokens, self.filled_at = self.burst, time.monotonic()
        # By a series' labels, then by a profile's millisecond: each stack's value.
        self.series = defaultdict(dict)
        self.refusals, self.in_flight, self.most_in_flight = [], 0, 0
        message_class(OTLP_PROTO, "otlp.Data")
        self.pprof = message_class(PPROF_PROTO, "perftools.profiles.Profile")

    def answer(self, path, query, body):
        is_otlp = path == "/v1development/profiles"
        if not is_otlp and path != "/ingest":
            return 404
        try:
            (self.take_otlp if is_otlp else self.take_pprof)(query, gzip.decompress(body))
        except Refusal as refusal:
            self.refusals.append(refusal.message)
            message = f"push series with index 0 and id  failed: {refusal.code}: {refusal.message}"
            if refusal.code == "resource_exhausted" and not self.old:
                status = 429
            else:
                status = 422 if not is_otlp else 400 if refusal.is_invalid else 500
            text = message if is_otlp else json.dumps({"code": "unknown", "message": message})
            return status, {}, text.encode() + b"\n"
        return 200

    def take_pprof(self, query, data):
        if len(data) > self.max_size:
            raise Refusal("invalid_argument", "decompressed size exceeds maximum allowed size of "
                                              f"{self.max_size} bytes")
        profile = self.pprof.FromString(data)
        kind = kind_of_pprof([profile.string_table[each.type] for each in profile.sample_type])
        self.take({"__name__": kind, "__delta__": "false", "pyroscope_spy": query["spyName"],
                   **parse_name(query["name"])}, profile)

    def take_otlp(self, _, data):
        request = message_class(OTLP_PROTO, "otlp.Data").FromString(data)
        for group in request.resource_profiles:
            labels = {pair.key: plain(pair.value) for pair in group.resource.attributes}
            labels.update(__delta__="false", __otel__="true",
                          service_name=labels.get("service.name", "unknown_service"))
            for source in (each for scope in group.scope_profiles for each in scope.profiles):
                converter = Converter(request.dictionary, source)
                self.take({"__name__": converter.kind, **labels}, converter.result)

    def take(self, labels, profile):
        """This is also where a scraper's profiles come in."""
        size = profile.ByteSize()
        with self.lock:
            self.spend(size + sum(len(key) + len(value) for key, value in labels.items()))
        if not -600 < time.time() - profile.time_nanos / 1e9 < self.max_age:
            raise invalid(labels, "is outside of ingestion window (...)")
        if size > self.max_size:
            raise invalid(labels, "exceeds the size limit (max_profile_size_byte, ...)")
        if len(profile.sample) > self.max_samples:
            raise invalid(labels, "exceeds the samples count limit "
                                  "(max_profile_stacktrace_samples, ...)")
        if any("-" in profile.string_table[each.type] for each in profile.sample_type):
            raise Refusal("invalid_argument", "sample type contains -", is_invalid=True)
        found = self.split(labels, profile)
        self.fault(labels)
        self.write(found, profile.time_nanos // 10 ** 6)

    def spend(self, size):
        now = time.monotonic()
        self.tokens = min(self.burst, self.tokens + (now - self.filled_at) * self.rate)
        self.filled_at = now
        if size > self.tokens:
            raise Refusal("resource_exhausted",
                          f"push rate limit (...) exceeded while adding {size}")
        self.tokens -= size

    def check_labels(self, labels):
        complaint = None
        if len(labels) > 30:
            complaint = f"has {len(labels)} label names; limit 30"
        elif not labels["__name__"]:
            complaint = "has an invalid metric name"
        elif any(len(key.encode()) > 1024 or len(labels[key].encode()) > 2048 for key in labels):
            complaint = "has a label that is too long"
        elif self.old and not all(re.fullmatch(r"[a-zA-Z_.][\w.]*", key, re.A) for key in labels):
            complaint = "has an invalid label name"
        elif self.old and any(labels.get(key.replace(".", "_"), value) != value
                              for key, value in labels.items()):
            complaint = "has a duplicate label name"
        if complaint:
            raise invalid(labels, complaint, code="unknown")

    def split(self, labels, profile):
        """Each set of labels that are text is a series, and a series' own labels win."""
        text = list(profile.string_table)
        functions = {each.id: text[each.name] for each in profile.function}
        frames = {each.id: ";".join(functions[line.function_id] for line in reversed(each.line))
                  for each in profile.location}
        period = text[profile.period_type.type], text[profile.period_type.unit]
        types = [":".join((labels["__name__"], text[each.type], text[each.unit], *period))
                 for each in profile.sample_type]
        found = defaultdict(Counter)
        for sample in profile.sample:
            own = {text[each.key]: text[each.str] for each in sample.label if each.str} | labels
            stack = ";".join(map(frames.get, reversed(sample.location_id[-1000:])))
            for name, value in zip(types, sample.value, strict=True):
                if value:
                    found[frozenset(own.items()), name][stack] += value
        for own in {own for own, _ in found}:
            self.check_labels(dict(own))
        return {own | {("type", name)}: stacks for (own, name), stacks in found.items()}

    def write(self, found, millisecond):
        with self.lock:
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        time.sleep(self.write_time)
        with self.lock:
            self.in_flight -= 1
            for series, stacks in found.items():
                if series not in self.series and len(self.series) >= self.max_series:
                    raise Refusal("resource_exhausted", "Maximum active series limit exceeded")
                # A second profile of one series and time is taken for a replica's copy.
                self.series[series].setdefault(millisecond, stacks)

    def select(self, **labels):
        with self.lock:
            return [(dict(series), list(profiles.values()))
                    for series, profiles in self.series.items() if labels.items() <= series]

    def values(self, key, **labels):
        """What a label is, among the series that have these labels."""
        return {series[key] for series, _ in self.select(**labels) if key in series}

    def stacks(self, **labels):
        total = Counter()
        for _, profiles in self.select(**labels):
            for stacks in profiles:
                total.update(stacks)
        return total
