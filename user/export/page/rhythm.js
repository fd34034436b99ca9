/*
 * What one thread usually does, against which its long calls are judged. A thread that works in a
 * loop comes back to the same place in each round: its home, which is mostly its wait for work.
 */
/* exported Rhythm, FEWEST_ROUNDS */

/** A wait that has one of these frames is for a disk, however often it comes. */
const DISK_WAIT = /f(data)?sync|page_fault|folio_wait|io_schedule|submit_bio/;
/** The calls in which event loops, servers and workers wait. */
const LOOP_WAIT = /poll|select|accept|cond_\w*wait/i;
/** It takes this many rounds to make a loop. */
const FEWEST_ROUNDS = 8;
/** Of the visits to the commonest wait: another with as many is part of the loop too. */
const OFTEN = 1 / 3;
const MOST_HOMES = 256;
/** A slower rate misses more visits, but sees the same share of them. */
const FINEST_PERIOD = 1e6;

/** @typedef {Span & {node: number, leaf: number, visits: number}} Place from first to last visit */

/** @type {Place} */
const NOWHERE = { node: 0, leaf: 0, from: Infinity, to: 0, visits: 0 };

class Rhythm {
  /** @param {Activity} activity @param {Lane} lane @param {Run[]} runs the lane's */
  constructor(activity, lane, runs) {
    this.paths = activity.profile.paths;
    this.inRuntime = activity.profile.frames.inRuntime;
    this.period = activity.period;
    this.life = { from: Infinity, to: 0 };
    /** @type {Record<"running" | "waiting", Map<number, Place>>} by node */
    this.places = { running: new Map(), waiting: new Map() };
    /** @type {Map<number, number>} the time that was waited at each place */
    this.waited = new Map();
    for (const thread of lane.threads)
      for (const entry of activity.entries[thread]) this.visit(activity, entry);
    this.countRunsOnce(runs);
    /** Where it waits for work. */
    this.idle = this.findIdle();
    /** The nodes of those waits, and of the loops around them. */
    this.loop = new Set(this.idle.flatMap(({ node }) => this.paths.nodesOf(node)));
    this.busy = this.idle.reduce((rest, { node }) => rest - (this.waited.get(node) || 0),
                                 lane.running + lane.waiting);
    this.frequent = [...this.places.running.values()].sort((a, b) => b.visits - a.visits)
      .slice(0, MOST_HOMES);
    /** @type {Map<number, Place>} what homeOutside has found */
    this.homes = new Map();
    this.idleHome = Rhythm.mostVisited(this.idle);
  }

  /** @param {Place[]} places */
  static mostVisited(places) {
    return places.reduce((best, place) => (place.visits > best.visits ? place : best), NOWHERE);
  }

  /** @param {Map<number, Place>} places @param {Place} more */
  static add(places, more) {
    const place = places.get(more.node);
    if (!place) {
      places.set(more.node, more);
      return;
    }
    place.from = Math.min(place.from, more.from);
    place.to = Math.max(place.to, more.to);
    place.visits += more.visits;
  }

  /** @param {Activity} activity @param {number} entry */
  visit(activity, entry) {
    const { node: nodes, start, end, firstCell } = activity.profile;
    const { waiting } = activity.time;
    const last = firstCell[entry + 1] - 1;
    if (last < firstCell[entry]) return;
    // Without waits there are no spans, and so the cells are in order.
    let from = start[firstCell[entry]];
    let to = end[last];
    let waits = 0;
    for (let cell = firstCell[entry]; waiting && cell <= last; cell++) {
      from = Math.min(from, start[cell]);
      to = Math.max(to, end[cell]);
      if (waiting[cell]) waits++;
    }
    this.life.from = Math.min(this.life.from, from);
    this.life.to = Math.max(this.life.to, to);
    const leaf = nodes[entry];
    const visits = activity.totals.running[entry] / this.period;
    if (visits)
      Rhythm.add(this.places.running, { node: this.placeOf(leaf), leaf, from, to, visits });
    if (!waits || activity.waitState(entry) !== "waiting") return;
    const node = findBearer(this.paths, leaf);
    Rhythm.add(this.places.waiting, { node, leaf, from, to, visits: waits });
    this.waited.set(node, (this.waited.get(node) || 0) + activity.totals.waiting[entry]);
  }

  /**
   * Where a running stack is: at its last frame of a runtime, or else of user space.
   * @param {number} leaf
   */
  placeOf(leaf) {
    const { functions, func, parent } = this.paths;
    let node = this.inRuntime[leaf] ? leaf : 0;
    while (node && !isRuntimes(functions[func[node]])) node = parent[node];
    return node || findBearer(this.paths, leaf);
  }

  /**
   * Samples in a row at one place are one visit.
   * @param {Run[]} runs
   */
  countRunsOnce(runs) {
    for (const { node, seen, dropped } of runs) {
      const place = node && this.places.running.get(this.placeOf(node));
      if (place) place.visits = Math.max(1, place.visits + 1 - (seen + dropped) / this.period);
    }
  }

  /** @param {Place} place of a wait */
  describeWait(place) {
    const { paths } = this;
    const nodes = paths.nodesOf(place.leaf);
    const frames = nodes.map((node) => paths.functions[paths.func[node]]);
    const depth = frames.map(({ library }) => library).lastIndexOf(false) + 1;
    const last = frames.slice(Math.max(0, depth - 1));
    return { place, depth, caller: depth ? nodes[depth - 1] : 0,
             isOfDisk: last.some(({ label }) => DISK_WAIT.test(label)),
             isOfLoop: last.some(({ label, bears }) => bears && LOOP_WAIT.test(label)) };
  }

  /**
   * The wait that comes most often; of those like an event loop's or a worker's, the outermost and
   * the frequent; the others of the same callers; and any with no caller of the program's own.
   */
  findIdle() {
    const waits = [...this.places.waiting.values()].map((place) => this.describeWait(place))
      .filter(({ isOfDisk }) => !isOfDisk);
    const commonest = Rhythm.mostVisited(waits.map(({ place }) => place));
    const least = waits.reduce((most, { depth }) => Math.min(most, depth || Infinity), Infinity);
    const often = Math.max(FEWEST_ROUNDS, OFTEN * commonest.visits);
    const callers = new Set(waits.filter(({ place, depth, isOfLoop }) =>
      (isOfLoop ? depth === least || place.visits >= often
                : place === commonest && place.visits >= often)).map(({ caller }) => caller));
    return waits.filter(({ caller }) => !caller || callers.has(caller)).map(({ place }) => place);
  }

  /**
   * The place at which it most often runs, outside a call.
   * @param {number} call a node; 0 for none
   */
  homeOutside(call) {
    const isOutside = (/** @type {Place} */ { node }) => {
      let at = node;
      while (at > call) at = this.paths.parent[at];
      return !call || at !== call;
    };
    const home = this.homes.get(call) || this.frequent.find(isOutside) || NOWHERE;
    this.homes.set(call, home);
    return home;
  }

  /**
   * Whether a call is a wait for work, or the loop around one.
   * @param {number} node
   */
  isIdle(node) {
    return this.loop.has(node) || this.loop.has(findBearer(this.paths, node));
  }

  /**
   * How long a round of the loop usually keeps the thread busy, apart from some long calls.
   * @param {number} call their node @param {number} seen their time
   */
  round(call, seen) {
    const rest = Math.max(0, this.busy - seen);
    const visits = this.homeOutside(call).visits * Math.max(1, this.period / FINEST_PERIOD);
    return rest / Math.max(1, visits, this.idleHome.visits);
  }
}
