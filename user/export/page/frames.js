/* Which frames of each stack are shown, as --frames chooses them in analysis/frames.h. */
/* exported FRAMES, FrameChoices, isRuntimes, isState */

/** As in `enum frames_shown`. */
const FRAMES = { all: 0, user: 1, runtime: 2 };

/** @typedef {{paths: Paths, node: Uint32Array | null}} Cut `node` is by node of the whole stacks */

/** @param {Func} func */
function isRuntimes({ kind }) {
  return kind > KIND.async;
}

/**
 * Whether it is a leaf that stands for a state, such as a wait for a CPU.
 * @param {Func} func
 */
function isState({ kind, module }) {
  return kind === KIND.kernel && !module;
}

class FrameChoices {
  /** @param {Profile} profile */
  constructor(profile) {
    const { paths, about } = profile;
    const { functions, count } = paths;
    this.whole = paths;
    /** By node: whether its stack has a frame of a runtime. */
    this.inRuntime = new Uint8Array(count);
    const isMixed = functions.some(isRuntimes) && this.findRuntimes();
    const hasKernel = functions.some((each) => each.kind === KIND.kernel && !isState(each));
    /** The export's own choice, and those that differ from it. */
    this.offered = [Math.max(FRAMES.all, about.frames)];
    if (hasKernel && this.offered[0] < FRAMES.user) this.offered.push(FRAMES.user);
    if (isMixed) this.offered.push(FRAMES.runtime);
    /** @type {Map<number, Cut>} */
    this.cuts = new Map([[this.offered[0], { paths, node: null }]]);
  }

  /** Returns whether a stack has both a runtime's frames and others. */
  findRuntimes() {
    const { functions, parent, func, count } = this.whole;
    const hasOthers = new Uint8Array(count);
    let isMixed = false;
    for (let node = 1; node < count; node++) {
      const own = functions[func[node]];
      this.inRuntime[node] = this.inRuntime[parent[node]] | Number(isRuntimes(own));
      hasOthers[node] = hasOthers[parent[node]] | Number(!FrameChoices.keeps(FRAMES.runtime, own));
      isMixed = isMixed || Boolean(this.inRuntime[node] & hasOthers[node]);
    }
    return isMixed;
  }

  /** @param {number} frames @param {Func} func */
  static keeps(frames, func) {
    if (func.kind === KIND.kernel) return frames === FRAMES.all || isState(func);
    return func.kind !== KIND.native || frames !== FRAMES.runtime;
  }

  /** @param {number} frames */
  cut(frames) {
    const cut = this.cuts.get(frames) || this.makeCut(frames);
    this.cuts.set(frames, cut);
    return cut;
  }

  /** @param {number} frames @returns {Cut} */
  makeCut(frames) {
    const { functions, parent, func, count } = this.whole;
    const [parents, funcs] = [[0], [0]];
    /** @type {Map<number, number>} */
    const index = new Map();
    /** @type {(caller: number, callee: number) => number} */
    const child = (caller, callee) => {
      const key = caller * functions.length + callee;
      const known = index.get(key);
      if (known) return known;
      index.set(key, parents.length);
      parents.push(caller);
      return funcs.push(callee) - 1;
    };
    const [short, node] = [0, 1].map(() => new Uint32Array(count));
    for (let at = 1; at < count; at++) {
      const isKept = FrameChoices.keeps(frames, functions[func[at]]);
      short[at] = isKept ? child(short[parent[at]], func[at]) : short[parent[at]];
      const staysWhole = frames === FRAMES.runtime && !this.inRuntime[at];
      node[at] = staysWhole ? child(node[parent[at]], func[at]) : short[at];
    }
    const paths = new Paths(functions, Uint32Array.from(parents), Uint32Array.from(funcs));
    return { paths, node };
  }

  /**
   * Whether the stacks of runtimes have most of these values.
   * @param {Float64Array} value by node of the whole stacks
   */
  isMostlyRuntime(value) {
    return value.reduce((lead, own, node) => lead + (this.inRuntime[node] ? own : -own), 0) > 0;
  }

  /** @param {Cut} cut @param {Float64Array} values by node of the whole stacks */
  static gather({ paths, node }, values) {
    if (!node) return values;
    const sums = new Float64Array(paths.count);
    for (let at = 0; at < node.length; at++) sums[node[at]] += values[at];
    return sums;
  }
}
