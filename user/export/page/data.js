/* Unpacks the profiles that page_data.c wrote, and adds up the part that is selected. */
/* exported loadData, Profile, NumberReader, EVERYTHING, KIND, measureTitle, formatValue */

/** As in `enum trace_frame_kind`. */
const KIND = { kernel: 1, incomplete: 2 };

/**
 * @typedef {{start: number, duration: number, step: number, count: number, period: number,
 *            lost: number[]}} Timeline in nanoseconds, but for the buckets' count and losses
 * @typedef {{process: number, tid: number, name: string}} Thread
 * @typedef {{measure: number, container: number, process: number, thread: number,
 *            range: Span}} Filter -1 for any
 *
 * @typedef {object} Measure
 * @property {string} name
 * @property {string} unit
 * @property {boolean} sampled whether it is the weights of an event's samples
 * @property {boolean} waits whether it has the time in which threads waited
 * @property {boolean} running whether it has their running time too
 * @property {string} event
 * @property {number} frequency 0 if there is no one rate
 * @property {number} taken how many of the trace's samples are of its event
 * @property {number} total
 * @property {string} empty why its total would be 0
 *
 * @typedef {object} About
 * @property {string} target
 * @property {string} host
 * @property {number} utc in seconds; 0 if unknown
 * @property {Measure[]} measures
 * @property {Measure} shown the weights of the event that was chosen, or of the default one
 * @property {string[]} absent the names of measures that recording the waits would add
 * @property {number} samples
 * @property {number} lost
 * @property {number} incomplete
 * @property {number} files
 * @property {string} marks pauses and the like, in words
 * @property {[string, number][]} reasons
 * @property {string[]} warnings
 * @property {Timeline} timeline
 * @property {[string, string, number][]} functions
 * @property {string[]} containers
 * @property {{pid: number, first: number, name: string, container: number}[]} processes one for
 *   each cgroup that a process was in; `first` is the index of its first
 * @property {Thread[]} threads
 * @property {number} nodes
 * @property {number} entries
 * @property {number} cells
 */

/** @type {Filter} */
const EVERYTHING = { measure: 0, container: -1, process: -1, thread: -1,
                     range: { from: 0, to: 0 } };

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

/** An entry is one thread's call path. Its cells say what it got in each bucket of time. */
class Profile {
  /** @param {NumberReader} reader */
  constructor(reader) {
    /** @type {About} */
    this.about = reader.json();
    const { nodes, entries, cells, measures } = this.about;
    const parent = new Uint32Array(nodes);
    const func = new Uint32Array(nodes);
    for (let node = 1; node < nodes; node++) {
      parent[node] = node - reader.next();
      func[node] = reader.next();
    }
    const functions = this.about.functions.map(([label, module, kind]) =>
      ({ label, module, kind }));
    this.paths = new Paths(functions, parent, func);
    this.incomplete = new Uint8Array(nodes);
    for (let node = 1; node < nodes; node++)
      this.incomplete[node] = parent[node] ? this.incomplete[parent[node]]
                                           : Number(functions[func[node]].kind === KIND.incomplete);

    this.thread = new Uint32Array(entries);
    this.node = new Uint32Array(entries);
    this.firstCell = new Uint32Array(entries + 1);
    this.bucket = new Uint16Array(cells);
    this.samples = new Float64Array(cells);
    this.values = measures.map(() => new Float64Array(cells));
    for (let entry = 0; entry < entries; entry++) this.readEntry(reader, entry);
  }

  /** @param {NumberReader} reader @param {number} entry */
  readEntry(reader, entry) {
    this.thread[entry] = reader.next();
    this.node[entry] = reader.next();
    const end = (this.firstCell[entry + 1] = this.firstCell[entry] + reader.next());
    for (let cell = this.firstCell[entry], bucket = 0; cell < end; cell++) {
      this.bucket[cell] = bucket += reader.next();
      this.samples[cell] = reader.next();
      for (let measure = 0; measure < this.values.length; measure++)
        this.values[measure][cell] = reader.next();
    }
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
   * The value and the samples of each node, and the value of each thread.
   * @param {Filter} filter
   */
  weigh(filter) {
    const { firstCell, bucket } = this;
    const values = this.values[filter.measure];
    const wanted = this.wantedThreads(filter);
    const from = filter.range.from;
    const to = filter.range.to || Infinity;
    const value = new Float64Array(this.paths.count);
    const samples = new Float64Array(this.paths.count);
    const byThread = new Float64Array(wanted.length);
    this.node.forEach((node, entry) => {
      let sum = 0;
      let count = 0;
      for (let cell = firstCell[entry]; cell < firstCell[entry + 1] && bucket[cell] < to; cell++) {
        if (bucket[cell] < from) continue;
        sum += values[cell];
        count += this.samples[cell];
      }
      byThread[this.thread[entry]] += sum;
      if (!wanted[this.thread[entry]] || !sum) return;
      value[node] += sum;
      samples[node] += count;
    });
    return { value, samples, byThread };
  }

  /** @param {Filter} filter @returns {Activity} */
  activity(filter) {
    const { firstCell, bucket } = this;
    const [running, waiting, incomplete] =
      [0, 1, 2].map(() => new Float64Array(this.about.timeline.count));
    const values = this.values[filter.measure];
    const { measures } = this.about;
    const waits = measures[filter.measure].waits &&
      this.values[measures.findIndex((measure) => measure.waits && !measure.running)];
    const wanted = this.wantedThreads(filter);
    this.node.forEach((node, entry) => {
      if (!wanted[this.thread[entry]]) return;
      for (let cell = firstCell[entry]; cell < firstCell[entry + 1]; cell++) {
        const waited = waits ? waits[cell] : 0;
        waiting[bucket[cell]] += waited;
        running[bucket[cell]] += values[cell] - waited;
        if (this.incomplete[node]) incomplete[bucket[cell]] += values[cell] - waited;
      }
    });
    return { running, waiting, incomplete };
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
