/*
 * Picks, from the runs of analysis/runs.h, those worth showing. A long call is one in which a
 * thread stayed for longer than chance explains, given that call's share of its time. A stall is a
 * long call that is rare in its thread's life.
 */
/* exported findLongCalls, callName */

/**
 * A run of n samples in a call with the share p has a chance of p^n at each of a thread's samples.
 * The chance that the thread has one at all must be below e to the minus this.
 */
const LEAST_SURPRISE = 8;
/** Of a thread's time: a call that has more is what the thread usually does. */
const USUAL_SHARE = 0.6;
/** Of a thread's life: the most that the stalls in one call may take, and that all may. */
const RARE_SHARE = 0.1;
const MOST_STALLED = 0.25;
/** A callee that fills this much of a long call takes its place. */
const MOST_OF_CALL = 0.7;
/** A thread that ran, or waited, for this much of a run did so throughout. */
const THROUGHOUT = 0.85;

/**
 * @typedef {Span & {thread: number, node: number, seen: number, dropped: number}} Run
 * @typedef {Run & {lane: Lane, stall: boolean, burst: boolean, waits: boolean}} LongCall a `burst`
 *   is the usual work of a thread that seldom runs
 */

/**
 * A thread's time in all, and under the node of each of its runs; and how long it lived.
 * @param {Activity} activity @param {Lane} lane @param {Run[]} runs
 */
function measureLane(activity, lane, runs) {
  const { paths, node: nodes, start, end, firstCell } = activity.profile;
  const under = new Map(runs.map(({ node }) => [node, { time: 0, waiting: 0 }]));
  // A caller's index is lower than its callees', so most of a deep stack needs no look-up.
  const highest = runs.reduce((most, { node }) => Math.max(most, node), 0);
  const life = { from: Infinity, to: 0 };
  for (const entry of lane.threads.flatMap((thread) => activity.entries[thread])) {
    const waiting = activity.totals.waiting[entry];
    const time = waiting + activity.totals.running[entry];
    for (let node = nodes[entry]; node; node = paths.parent[node]) {
      const sums = node <= highest && under.get(node);
      if (!sums) continue;
      sums.time += time;
      sums.waiting += waiting;
    }
    for (let cell = firstCell[entry]; cell < firstCell[entry + 1]; cell++) {
      life.from = Math.min(life.from, start[cell]);
      life.to = Math.max(life.to, end[cell]);
    }
  }
  return { under, life: life.to - life.from };
}

/**
 * For each run, the length of all that are like it: in the same function of the program, whoever
 * called that, and in the kernel or not.
 * @param {Paths} paths @param {Run[]} runs
 */
function lengthsOfAlike(paths, runs) {
  const keys = new Map([...new Set(runs.map(({ node }) => node))].map((node) => {
    const inKernel = paths.functions[paths.func[node]].kind === KIND.kernel;
    return [node, `${ownFrames(paths, node)[0]} ${inKernel}`];
  }));
  const lengths = new Map();
  for (const { node, from, to, dropped } of runs)
    lengths.set(keys.get(node), (lengths.get(keys.get(node)) || 0) + to - from + dropped);
  return runs.map(({ node }) => lengths.get(keys.get(node)));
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
    if (call.to > outer.to || (outer.burst && length(call) < RARE_SHARE * length(outer)))
      kept.push((outer = call));
    else if (length(call) >= MOST_OF_CALL * length(outer)) kept[kept.length - 1] = call;
  }
  return kept;
}

/** @param {Activity} activity @param {Lane} lane @param {Run[]} runs the lane's */
function judgeRuns(activity, lane, runs) {
  const { under, life } = measureLane(activity, lane, runs);
  const whole = lane.running + lane.waiting;
  const least = LEAST_SURPRISE + Math.log(whole / activity.period);
  /** @type {LongCall[]} */
  const calls = [];
  const alike = lengthsOfAlike(activity.profile.paths, runs);
  for (const [index, run] of runs.entries()) {
    const sums = under.get(run.node) || { time: 0, waiting: 0 };
    const samples = run.seen / activity.period;
    const share = sums.time / whole;
    const stall = alike[index] <= RARE_SHARE * life;
    const burst = share > USUAL_SHARE;
    let isLong = -Math.log(share) * samples >= least;
    if (burst) isLong = stall && run.seen >= THROUGHOUT * (run.to - run.from);
    if (!run.node) isLong = stall && (whole / life) * samples >= least;
    const waits = sums.waiting > THROUGHOUT * sums.time;
    if (isLong) calls.push({ ...run, lane, stall, burst, waits });
  }
  const stalls = withoutNested(calls.filter(({ stall }) => stall));
  if (stalls.reduce((sum, { from, to }) => sum + to - from, 0) <= MOST_STALLED * life)
    return [...withoutNested(calls.filter(({ stall }) => !stall)), ...stalls];
  // Such a thread works in phases, as a compiler does.
  return withoutNested(calls.filter(({ node }) => node)).map((call) => ({ ...call, stall: false }));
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

/**
 * The functions of a stack that a programmer would know it by, from the innermost: those of a
 * runtime; or else those outside the kernel and the C library; or else all.
 * @param {Paths} paths @param {number} node
 */
function ownFrames(paths, node) {
  const { functions } = paths;
  const stack = paths.stackOf(node).reverse();
  const runtime = stack.filter((func) => functions[func].kind >= KIND.async);
  const native = stack.filter((func) => functions[func].kind === KIND.native &&
    !/^(libc|libpthread|ld)[.-]/.test(functions[func].module));
  return [runtime, native].find(({ length }) => length) || stack;
}

/**
 * By the innermost of its own functions; or by a near caller, if only that has a name.
 * @param {Paths} paths @param {LongCall} call @param {number} room in letters, for the function
 */
function callName(paths, { node, waits }, room) {
  if (!node) return "no samples";
  const labels = ownFrames(paths, node).map((func) => paths.functions[func].label);
  const name = labels.slice(0, 3).find((label) => !OFFSET.test(label)) || labels[0];
  return (waits ? "waiting in " : "") + Flame.shorten(name, room);
}
