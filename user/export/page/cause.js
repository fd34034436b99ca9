/* What to call a long call: the deepest function of the program's own that has most of it. */
/* exported causeOf, callName */

/** Names that say only that something waits. */
const ONLY_WAITS = /wait|poll|futex|park/i;
/** How many callers to look through for one that has a name, or a telling one. */
const NEAR_CALLERS = 3;

/**
 * @typedef {object} Cause
 * @property {number} node of the frame that names it
 * @property {ThreadState} state in which the thread spent most of it
 */

/**
 * The deepest node that has most of a call's time, and the state that has.
 * @param {Activity} activity @param {LongCall} call
 */
function findHeart(activity, call) {
  const { paths, node: nodes, about } = activity.profile;
  /** @type {{node: number, state: ThreadState}} */
  const heart = { node: call.node, state: call.waits ? "waiting" : "running" };
  // Such buckets have the call's other runs in them too.
  if (2 * about.timeline.step > call.to - call.from) return heart;
  const stacks = activity.stacksIn(call.lane.threads, call);
  /** @type {Map<number, number>} */
  const under = new Map();
  const times = STATES.map((state) => [...stacks[state]].reduce((sum, [entry, time]) => {
    const path = paths.nodesOf(nodes[entry]);
    if (!path.includes(call.node)) return sum;
    for (const node of path) under.set(node, (under.get(node) || 0) + time);
    return sum + time;
  }, 0));
  const whole = under.get(call.node) || 0;
  for (const [node, time] of under) if (2 * time > whole) heart.node = Math.max(heart.node, node);
  if (whole) heart.state = STATES[times.indexOf(Math.max(...times))];
  return heart;
}

/**
 * The nodes of a stack that a programmer would know it by, from the innermost, as
 * analysis/wait_site.c chooses. A script that only starts a server says less than the server does.
 * @param {Paths} paths @param {number} leaf
 */
function ownNodes(paths, leaf) {
  const stack = paths.nodesOf(leaf).reverse();
  const where = (/** @type {number[]} */ nodes, /** @type {(func: Func) => unknown} */ test) =>
    nodes.filter((node) => test(paths.functions[paths.func[node]]));
  const runtime = where(stack, ({ kind }) => kind >= KIND.async);
  return [where(runtime.slice(0, -1), ({ library }) => !library), runtime,
          where(stack, ({ library }) => !library), where(stack, ({ bears }) => bears)]
    .find(({ length }) => length) || stack;
}

/** @param {Activity} activity @param {LongCall} call @returns {Cause} */
function findCause(activity, call) {
  const { paths } = activity.profile;
  const { node, state } = findHeart(activity, call);
  const label = (/** @type {number} */ at) => paths.functions[paths.func[at]].label;
  let own = ownNodes(paths, node);
  if (state === "waiting" && !call.rhythm.isIdle(call.node)) {
    // A program may wait for a lock through the same functions as it waits for work.
    const usual = new Set([...call.rhythm.loop].map((at) => paths.func[at]));
    const rest = own.filter((at) => !usual.has(paths.func[at]));
    const telling = rest.slice(0, NEAR_CALLERS).findIndex((at) => !ONLY_WAITS.test(label(at)));
    if (rest.length && rest[0] !== own[0]) own = rest.slice(Math.max(0, telling));
  }
  const near = own.slice(0, own.filter((at) => at > call.node).length + NEAR_CALLERS);
  return { node: near.find((at) => !OFFSET.test(label(at))) || own[0] || 0, state };
}

/** @param {Activity} activity @param {LongCall} call */
function causeOf(activity, call) {
  call.cause = call.cause || findCause(activity, call);
  return call.cause;
}

/** @param {Activity} activity @param {LongCall} call @param {number} room for the name */
function callName(activity, call, room) {
  if (!call.node) return "no samples";
  const { functions, func } = activity.profile.paths;
  const { node, state } = causeOf(activity, call);
  return { running: "", runnable: "waiting for a CPU in ", waiting: "waiting in " }[state] +
    Flame.shorten(functions[func[node]].label, room);
}
