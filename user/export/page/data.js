/* Unpacks the profiles that page_data.c wrote, and adds up the part that is selected. */
/* exported loadData, Profile, NumberReader, EVERYTHING, FILTER_PARTS, KIND, measureTitle,
   formatValue, readPaths */

/** As in `enum trace_frame_kind`. */
const KIND = { native: 0, kernel: 1, incomplete: 2, async: 3 };

/**
 * @typedef {{from: number, to: number}} Span without `to`
 * @typedef {{seconds: number, nanoseconds: number, offset: number, zone: string,
 *            steps: [number, number][]}} StartTime in UTC; the seconds by which the exporter's zone
 *   is ahead; and each time at which the clock was set, with how far it is ahead from then on
 * @typedef {{start: number, duration: number, step: number, count: number, period: number,
 *            clock: StartTime | null, lost: [number, number][]}} Timeline in nanoseconds, but for
 *   the count of buckets, and each bucket with its lost samples
 * @typedef {{process: number, tid: number, name: string}} Thread
 * @typedef {{measure: number, container: number, process: number, thread: number,
 *            range: Span, frames: number}} Filter -1 for any; the range is of buckets, and empty
 *   for all
 *
 * @typedef {object} Measure
 * @property {string} name
 * @property {string} unit
 * @property {boolean} sampled whether it is the weights of an event's samples
 * @property {boolean} waits whether it has the time in which threads waited
 * @property {boolean} running whether it has their running time too
 * @property {string} event
 * @property {number} frequency 0 if there is no one rate
 * @property {number} taken how many of the page's samples are of its event
 * @property {number} total
 * @property {string} empty why its total would be 0
 *
 * @typedef {object} About
 * @property {string} target
 * @property {string} host
 * @property {string} when the clock times that it covers
 * @property {string} filter the options of the export that left something out, but for the range
 * @property {boolean} ranged whether it was exported with a range of time
 * @property {Measure[]} measures
 * @property {Measure} shown the weights of the event that was chosen, or of the default one
 * @property {string[]} absent the names of measures that recording the waits would add
 * @property {number} samples on the page
 * @property {number} lost in any thread; for a side of a comparison, at any time
 * @property {number} taken in those threads and at those times, with the lost ones
 * @property {number} files
 * @property {string} marks pauses and the like, in words
 * @property {[string, number][]} reasons the roots of incomplete stacks, with their samples
 * @property {string[]} warnings
 * @property {Timeline} timeline
 * @property {number} frames that the export chose, or -1
 * @property {string} unnamed why much of the code has no names, or ""
 * @property {[string, string, number, number, number][]} functions as the members of a Func
 * @property {string[]} containers
 * @property {{pid: number, first: number, name: string, arguments: string,
 *             container: number}[]} processes one for each cgroup that a process was in; `first` is
 *   the index of its first
 * @property {Thread[]} threads
 * @property {SourceFile[]} sources
 * @property {number} nodes
 * @property {number} linePaths
 * @property {number} entries
 * @property {number} cells
 * @property {number} spans
 * @property {number} runs
 */

/** @type {Filter} */
const EVERYTHING = { measure: 0, container: -1, process: -1, thread: -1,
                     range: { from: 0, to: 0 }, frames: 0 };
const FILTER_PARTS = /** @type {(keyof Filter)[]} */ (Object.keys(EVERYTHING));

/**
 * With capitals, as on a button.
 * @param {string} name
 */
function measureTitle(name) {
  return name.replace(/\bcpu\b/, "CPU").replace(/^./, (first) => first.toUpperCase());
}

/** @param {Measure} measure @param {number} value */
function formatValue({ unit, event }, value) {
  if (unit === "nanoseconds") return formatTime(value);
  return `${formatCount(Math.round(value))} ${unit === "count" ? event : unit}`;
}

class NumberReader {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.view = new DataView(bytes.buffer);
    this.at = 0;
  }

  next() {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = this.bytes[this.at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  }

  double() {
    this.at += 8;
    return this.view.getFloat64(this.at - 8, true);
  }

  json() {
    const size = this.next();
    this.at += size;
    return JSON.parse(new TextDecoder().decode(this.bytes.subarray(this.at - size, this.at)));
  }
}

/** @param {NumberReader} reader @param {Func[]} functions @param {number} count */
function readPaths(reader, functions, count) {
  const [parent, func] = [0, 1].map(() => new Uint32Array(count));
  for (let node = 1; node < count; node++) {
    parent[node] = node - reader.next();
    func[node] = reader.next();
  }
  return new Paths(functions, parent, func);
}

/**
 * An entry is one thread's call path, by one set of lines. Each of its cells says what it got
 * between two times: in a bucket, or evenly over a span.
 */
class Profile {
  /** @param {NumberReader} reader */
  constructor(reader) {
    /** @type {About} */
    this.about = reader.json();
    const { nodes, entries, cells, spans, measures, threads, processes } = this.about;
    const functions = this.about.functions.map(([label, module, kind, library, bears]) =>
      ({ label, module, kind, library: library > 0, bears: bears > 0 }));
    this.paths = readPaths(reader, functions, nodes);
    this.frames = new FrameChoices(this);
    /** By process: what tells it from others of its name, or "". */
    this.details = findDetails(processes);
    this.lines = new SourceLines(reader, this.about);
    const { parent, func } = this.paths;
    this.incomplete = new Uint8Array(nodes);
    for (let node = 1; node < nodes; node++)
      this.incomplete[node] = parent[node] ? this.incomplete[parent[node]]
                                           : Number(functions[func[node]].kind === KIND.incomplete);
    const ids = threads.map(({ process, tid }) => `${processes[process].first} ${tid}`);
    const latest = new Map(ids.map((id, index) => [id, index]));
    /** By thread: the last index that it has, under any name. */
    this.latestThread = ids.map((id) => latest.get(id) || 0);

    this.thread = new Uint32Array(entries);
    this.node = new Uint32Array(entries);
    this.linePath = new Uint32Array(entries);
    this.firstCell = new Uint32Array(entries + 1);
    this.start = new Float64Array(cells + spans);
    this.end = new Float64Array(cells + spans);
    this.samples = new Float64Array(cells + spans);
    this.values = measures.map(() => new Float64Array(cells + spans));
    for (let entry = 0; entry < entries; entry++) this.readEntry(reader, entry);
    /** @type {Run[]} */
    this.runs = Array.from({ length: this.about.runs }, () => {
      const [thread, node, from, length, seen, dropped] =
        [0, 1, 2, 3, 4, 5].map(() => reader.next());
      return { thread, node, from, to: from + length, seen, dropped };
    });
  }

  /** @param {NumberReader} reader @param {number} entry */
  readEntry(reader, entry) {
    const { start, end, values } = this;
    const { step, duration } = this.about.timeline;
    this.thread[entry] = reader.next();
    this.node[entry] = reader.next();
    this.linePath[entry] = reader.next();
    let cell = this.firstCell[entry];
    for (let left = reader.next(), bucket = 0; left > 0; left--, cell++) {
      start[cell] = (bucket += reader.next()) * step;
      end[cell] = clamp(duration, start[cell] + 1, start[cell] + step);
      this.samples[cell] = reader.next();
      for (let at = 0; at < values.length; at++) values[at][cell] = reader.next();
    }
    for (let left = reader.next(); left > 0; left--, cell++) {
      start[cell] = reader.next();
      end[cell] = start[cell] + Math.max(1, reader.next());
      for (let at = 0; at < values.length; at++) values[at][cell] = reader.next();
    }
    this.firstCell[entry + 1] = cell;
  }

  /**
   * The name of a process or a thread, with what tells the process from its namesakes.
   * @param {{name: string, process: number}} named
   */
  nameOf({ name, process }) {
    const detail = name === this.about.processes[process].name && this.details[process];
    return detail ? `${name} ${detail}` : name;
  }

  /**
   * A thread that was renamed has several indexes.
   * @param {Filter} filter
   */
  wantedThreads(filter) {
    const chosen = this.about.threads[filter.thread];
    if (chosen) filter = { ...filter, process: this.about.processes[chosen.process].first };
    return this.about.threads.map((thread) =>
      (!chosen || thread.tid === chosen.tid) && this.wantsProcess(filter, thread.process));
  }

  /** @param {Filter} filter @param {number} process */
  wantsProcess(filter, process) {
    const { first, container } = this.about.processes[process];
    return (filter.process < 0 || first === filter.process) &&
      (filter.container < 0 || container === filter.container);
  }

  /**
   * The value and the samples of each node, and the value of each entry; and of each thread,
   * whether or not it is wanted.
   * @param {Filter} filter
   */
  weigh(filter) {
    const { firstCell, start, end } = this;
    const values = this.values[filter.measure];
    const wanted = this.wantedThreads(filter);
    const from = filter.range.from * this.about.timeline.step;
    const to = filter.range.to * this.about.timeline.step || Infinity;
    const value = new Float64Array(this.paths.count);
    const samples = new Float64Array(this.paths.count);
    const byEntry = new Float64Array(this.node.length);
    const byThread = new Float64Array(wanted.length);
    this.node.forEach((node, entry) => {
      let sum = 0;
      let count = 0;
      for (let cell = firstCell[entry]; cell < firstCell[entry + 1]; cell++) {
        const inside = Math.min(to, end[cell]) - Math.max(from, start[cell]);
        if (inside <= 0) continue;
        sum += values[cell] * (inside / (end[cell] - start[cell]));
        count += this.samples[cell];
      }
      byThread[this.thread[entry]] += sum;
      if (!wanted[this.thread[entry]] || !sum) return;
      byEntry[entry] = sum;
      value[node] += sum;
      samples[node] += count;
    });
    return { value, samples, byEntry, byThread };
  }
}

/** Gives a reader that is at the start of a profile or a comparison. */
async function loadData() {
  const text = atob(element("#data", HTMLScriptElement).text);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  // TypeScript 4 does not know of this class.
  const gunzip = new (Reflect.get(window, "DecompressionStream"))("gzip");
  const unpacked = new Response(new Blob([packed]).stream().pipeThrough(gunzip));
  const reader = new NumberReader(new Uint8Array(await unpacked.arrayBuffer()));
  const measure = reader.next();
  return { measure, compared: Boolean(reader.next()), reader };
}
