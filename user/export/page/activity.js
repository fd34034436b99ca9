/* What threads were doing over time, for the timeline's pictures and its tips. */
/* exported Activity, STATES */

/** As they are stacked, from the bottom. */
const STATES = /** @type {const} */ (["running", "runnable", "waiting"]);
/** The leaf that analysis/builder.c gives such time. */
const RUNNABLE_LABEL = "[waiting for a CPU]_[k]";

/**
 * @typedef {typeof STATES[number]} ThreadState
 * @typedef {Record<ThreadState | "incomplete", Float64Array>} Plot an amount for each column
 * @typedef {{running: Float64Array | null, waiting: Float64Array | null}} Series by cell
 *
 * @typedef {object} Lane a process, or a thread under all its names
 * @property {string} name
 * @property {number} id
 * @property {number} process
 * @property {number} thread -1 for a process
 * @property {number[]} threads the indexes that it stands for
 * @property {Lane[]} children
 * @property {number} running nanoseconds
 * @property {number} waiting
 */

/** Adds up amounts that are each spread evenly over some columns, in a step for each amount. */
class Columns {
  /** @param {number} count */
  constructor(count) {
    this.sums = new Float64Array(count + 1);
    /** By how much more each column is filled than the one before, and by how many more amounts. */
    this.rises = new Float64Array(count + 1);
    this.openings = new Int32Array(count + 1);
  }

  /** @param {number} start @param {number} end in columns @param {number} amount */
  add(start, end, amount) {
    const density = amount / (end - start);
    const left = Math.max(0, start);
    const right = Math.min(this.sums.length - 1, end);
    if (right <= left) return;
    const first = Math.floor(left);
    const last = Math.floor(right);
    this.sums[first] += density * (Math.min(right, first + 1) - left);
    if (last === first) return;
    this.sums[last] += density * (right - last);
    this.rises[first + 1] += density;
    this.rises[last] -= density;
    this.openings[first + 1]++;
    this.openings[last]--;
  }

  finish() {
    let level = 0;
    let open = 0;
    return this.sums.subarray(0, -1).map((sum, at) => {
      open += this.openings[at];
      level = open ? level + this.rises[at] : 0; // or rounding would leave a trace
      return sum + level;
    });
  }
}

class Activity {
  /** @param {Profile} profile */
  constructor(profile) {
    const { measures, threads, timeline } = profile.about;
    this.profile = profile;
    /** @type {number[][]} by thread */
    this.entries = threads.map(() => []);
    profile.thread.forEach((thread, entry) => this.entries[thread].push(entry));
    this.runnable = profile.paths.functions.findIndex(({ label }) => label === RUNNABLE_LABEL);
    const timed = measures.findIndex(({ sampled, unit }) => sampled && unit === "nanoseconds");
    /** How long a sample stands for. */
    this.period = timeline.period || timeline.step;
    /** @type {Series} in nanoseconds, whatever the measure */
    this.time = {
      running: profile.values[timed] || profile.samples.map((count) => count * this.period),
      waiting: profile.values[measures.findIndex(({ waits, running }) => waits && !running)],
    };
    /** The whole of each of those, by entry. */
    this.totals = { running: this.byEntry(this.time.running),
                    waiting: this.byEntry(this.time.waiting) };
    this.processes = this.listLanes();
  }

  /** @param {number} index of a measure @returns {Series} */
  seriesOf(index) {
    const { waits, running } = this.profile.about.measures[index];
    const values = this.profile.values[index];
    const { waiting } = this.time;
    if (!waits || !waiting) return { running: values, waiting: null };
    const rest = running ? values.map((value, cell) => value - waiting[cell]) : null;
    return { running: rest, waiting };
  }

  /** @param {Float64Array | null} values by cell */
  byEntry(values) {
    const { firstCell, node } = this.profile;
    const sums = new Float64Array(node.length);
    for (let entry = 0; values && entry < sums.length; entry++)
      for (let cell = firstCell[entry]; cell < firstCell[entry + 1]; cell++)
        sums[entry] += values[cell];
    return sums;
  }

  /** The processes that have anything, with their threads; the busiest of each first. */
  listLanes() {
    const { threads, processes } = this.profile.about;
    /** @type {(name: string, id: number, process: number, thread: number) => Lane} */
    const lane = (name, id, process, thread) =>
      ({ name, id, process, thread, threads: [], children: [], running: 0, waiting: 0 });
    /** @type {Map<number, Lane>} */
    const groups = new Map();
    /** @type {Map<number, Lane>} */
    const rows = new Map();
    this.entries.forEach((entries, index) => {
      if (!entries.length) return;
      const latest = this.profile.latestThread[index];
      const { first, name, pid } = processes[threads[index].process];
      const group = groups.get(first) || lane(name, pid, first, -1);
      const row = rows.get(latest) || lane(threads[latest].name, threads[index].tid, first, latest);
      if (!rows.has(latest)) group.children.push(row);
      groups.set(first, group);
      rows.set(latest, row);
      for (const state of /** @type {const} */ (["running", "waiting"])) {
        const sum = entries.reduce((all, entry) => all + this.totals[state][entry], 0);
        row[state] += sum;
        group[state] += sum;
      }
      row.threads.push(index);
      group.threads.push(index);
    });
    const busiest = (/** @type {Lane} */ a, /** @type {Lane} */ b) =>
      b.running - a.running || a.id - b.id;
    groups.forEach((group) => group.children.sort(busiest));
    return [...groups.values()].sort(busiest);
  }

  /** @param {number} entry @returns {ThreadState} of its time off a CPU */
  waitState(entry) {
    const { paths, node } = this.profile;
    return paths.func[node[entry]] === this.runnable ? "runnable" : "waiting";
  }

  /**
   * Calls `visit` with the amounts of some threads that may lie in a span of time, and when each
   * was. A sample stands for the time before it.
   * @param {number[]} threads @param {Series} series @param {Span} span
   * @param {(entry: number, state: ThreadState, start: number, end: number,
   *          amount: number) => void} visit
   */
  each(threads, { running, waiting }, { from, to }, visit) {
    const { profile, period } = this;
    const { firstCell, start, end } = profile;
    for (const thread of threads) {
      for (const entry of this.entries[thread]) {
        const state = waiting ? this.waitState(entry) : "waiting";
        for (let cell = firstCell[entry]; cell < firstCell[entry + 1]; cell++) {
          const ranFrom = Math.min(start[cell], end[cell] - period);
          if (end[cell] <= from || ranFrom >= to) continue;
          if (running && running[cell]) visit(entry, "running", ranFrom, end[cell], running[cell]);
          if (waiting && waiting[cell]) visit(entry, state, start[cell], end[cell], waiting[cell]);
        }
      }
    }
  }

  /**
   * @param {number[]} threads @param {Series} series @param {Span} span @param {number} columns
   * @returns {Plot}
   */
  plot(threads, series, span, columns) {
    const [running, runnable, waiting, incomplete] = [0, 1, 2, 3].map(() => new Columns(columns));
    const scale = columns / (span.to - span.from);
    const { node, incomplete: isIncomplete } = this.profile;
    this.each(threads, series, span, (entry, state, start, end, amount) => {
      const left = (start - span.from) * scale;
      const right = (end - span.from) * scale;
      if (state !== "running") {
        (state === "waiting" ? waiting : runnable).add(left, right, amount);
        return;
      }
      running.add(left, right, amount);
      if (isIncomplete[node[entry]]) incomplete.add(left, right, amount);
    });
    return { running: running.finish(), runnable: runnable.finish(), waiting: waiting.finish(),
             incomplete: incomplete.finish() };
  }

  /**
   * The time of each entry in a span, in each state.
   * @param {number[]} threads @param {Span} span
   * @returns {Record<ThreadState, Map<number, number>>}
   */
  stacksIn(threads, span) {
    const found = { running: new Map(), runnable: new Map(), waiting: new Map() };
    this.each(threads, this.time, span, (entry, state, start, end, amount) => {
      const part = (amount * overlap(span, start, end)) / (end - start);
      if (part) found[state].set(entry, (found[state].get(entry) || 0) + part);
    });
    return found;
  }
}
