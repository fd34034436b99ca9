/*
 * Picks, from the runs of analysis/runs.h, those worth showing. A long call is one in which a
 * thread stayed for longer than chance explains, given that call's share of its time. A stall is a
 * long call that breaks its thread's rhythm.
 */
/* exported findLongCalls */

/**
 * A run of n samples in a call with the share p has a chance of p^n at each of a thread's samples.
 * The chance that the thread has one at all must be below e to the minus this.
 */
const LEAST_SURPRISE = 8;
/** Of a thread's time: a call that has more is what the thread mostly does. */
const USUAL_SHARE = 0.6;
/** A stall takes as long as this many usual rounds. */
const ROUNDS_IN_STALL = 4;
/** A loop with shorter rounds is sure to be one, even if the page ends before it goes on. */
const BRISK_ROUND = 10e6;
/** Long calls of one function are a habit if they are this many, and have this much of a life. */
const HABIT = { count: 3, share: 1 / 3 };
/** Of its life: a thread that is busy for less seldom runs. */
const SELDOM = 0.1;
/** A callee that fills this much of a long call takes its place. */
const MOST_OF_CALL = 0.7;
/** A thread that ran, or waited, for this much of a run did so throughout. */
const THROUGHOUT = 0.85;

/**
 * @typedef {Span & {thread: number, node: number, seen: number, dropped: number}} Run
 * @typedef {Run & {lane: Lane, rhythm: Rhythm, stall: boolean, burst: boolean, waits: boolean,
 *                  cause?: Cause}} LongCall a `burst` is most of the work of its thread
 */

/**
 * A thread's time under the node of each of its runs.
 * @param {Activity} activity @param {Lane} lane @param {Run[]} runs
 */
function measureCalls(activity, lane, runs) {
  const { paths, node: nodes } = activity.profile;
  const under = new Map(runs.map(({ node }) => [node, { time: 0, waiting: 0 }]));
  // A caller's index is lower than its callees', so most of a deep stack needs no look-up.
  const highest = runs.reduce((most, { node }) => Math.max(most, node), 0);
  for (const entry of lane.threads.flatMap((thread) => activity.entries[thread])) {
    const waiting = activity.totals.waiting[entry];
    const time = waiting + activity.totals.running[entry];
    for (let node = nodes[entry]; node; node = paths.parent[node]) {
      const sums = node <= highest && under.get(node);
      if (!sums) continue;
      sums.time += time;
      sums.waiting += waiting;
    }
  }
  return under;
}

/**
 * For each run, the sums of all those of its node.
 * @param {Run[]} runs
 */
function sumRuns(runs) {
  /** @type {Map<number, {count: number, length: number, seen: number}>} */
  const byNode = new Map();
  return runs.map(({ node, from, to, seen, dropped }) => {
    const sum = byNode.get(node) || { count: 0, length: 0, seen: 0 };
    byNode.set(node, sum);
    sum.count += dropped ? HABIT.count : 1;
    sum.length += to - from + dropped;
    sum.seen += node ? seen + dropped : 0;
    return sum;
  });
}

/**
 * Whether a run holds up a loop, which went round before it and after; or is the one piece of long
 * work of a thread that seldom runs. A compiler's phases do neither.
 * @param {Rhythm} rhythm @param {Run} run @param {Timeline} timeline
 * @param {{waits: boolean, seen: number, count: number}} alike of all the runs of its node
 */
function breaksRhythm(rhythm, run, { duration, step }, { waits, seen, count }) {
  const { idleHome, life, period } = rhythm;
  const home = rhythm.homeOutside(run.node);
  const round = rhythm.round(run.node, seen);
  if (run.seen < ROUNDS_IN_STALL * round || rhythm.isIdle(run.node)) return false;
  if (idleHome.visits >= FEWEST_ROUNDS && (idleHome.from < run.from || run.from <= period))
    return true;
  const isCutOff = run.to >= duration - step - 2 * period && round <= BRISK_ROUND;
  if (home.visits >= FEWEST_ROUNDS && home.from < run.from && (home.to > run.to + step || isCutOff))
    return true;
  return run.node > 0 && !waits && run.seen >= THROUGHOUT * (run.to - run.from) &&
    rhythm.busy - run.seen <= SELDOM * (life.to - life.from - run.seen) && life.from < run.from &&
    run.seen >= ROUNDS_IN_STALL * (seen - run.seen) / Math.max(1, count - 1);
}

/**
 * Of calls that lie inside each other, keeps the one that says most.
 * @param {LongCall[]} calls
 */
function withoutNested(calls) {
  const length = (/** @type {Span} */ span) => span.to - span.from;
  /** @type {LongCall[]} */
  const kept = [];
  let outer = { from: 0, to: 0, burst: false };
  for (const call of calls.sort((a, b) => a.from - b.from || b.to - a.to || a.node - b.node)) {
    if (call.to > outer.to || (outer.burst && length(call) < SELDOM * length(outer)))
      kept.push((outer = call));
    else if (length(call) >= MOST_OF_CALL * length(outer)) kept[kept.length - 1] = call;
  }
  return kept;
}

/** @param {Activity} activity @param {Lane} lane @param {Run[]} runs the lane's */
function judgeRuns(activity, lane, runs) {
  const under = measureCalls(activity, lane, runs);
  const rhythm = new Rhythm(activity, lane, runs);
  const life = rhythm.life.to - rhythm.life.from;
  const alike = sumRuns(runs);
  const whole = lane.running + lane.waiting;
  const least = LEAST_SURPRISE + Math.log(whole / activity.period);
  /** @type {LongCall[]} */
  const calls = [];
  for (const [index, run] of runs.entries()) {
    const sums = under.get(run.node) || { time: 0, waiting: 0 };
    const samples = run.seen / activity.period;
    const share = sums.time / whole;
    const waits = sums.waiting > THROUGHOUT * sums.time;
    const { count, length, seen } = alike[index];
    const isHabit = count >= HABIT.count && length > HABIT.share * life;
    const stall = !isHabit &&
      breaksRhythm(rhythm, run, activity.profile.about.timeline, { waits, seen, count });
    const burst = share > USUAL_SHARE;
    let isLong = -Math.log(share) * samples >= least;
    if (burst) isLong = stall && run.seen >= THROUGHOUT * (run.to - run.from);
    if (!run.node) isLong = stall && (whole / life) * samples >= least;
    if (isLong) calls.push({ ...run, lane, rhythm, stall, burst, waits });
  }
  return [false, true].flatMap((kind) =>
    withoutNested(calls.filter(({ stall }) => stall === kind)));
}

/**
 * The longest first.
 * @param {Activity} activity
 */
function findLongCalls(activity) {
  const { runs, latestThread } = activity.profile;
  /** @type {Run[][]} */
  const byThread = latestThread.map(() => []);
  for (const run of runs) byThread[latestThread[run.thread]].push(run);
  return activity.processes.flatMap(({ children }) => children)
    .flatMap((lane) =>
      (byThread[lane.thread].length ? judgeRuns(activity, lane, byThread[lane.thread]) : []))
    .sort((a, b) => b.to - b.from - (a.to - a.from));
}
