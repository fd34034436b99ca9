/*
 * From the weight of each call path to what is shown: the boxes of a flame graph, and a row for
 * each function. Everything carries two weights, `a` and `b`: a value and its samples, or the
 * shares after and before. A comparison also adds up `squares`, for its test of noise.
 */
/* exported Paths, Weights, Tree, sumByFunction */

/**
 * @typedef {{label: string, module: string, kind: number, library?: boolean,
 *            bears?: boolean}} Func the last two are as in analysis/wait_site.h
 * @typedef {{a: number, b: number, selfA: number, selfB: number}} Amounts
 * @typedef {Amounts & {func: number, squares?: Amounts, interest?: number}} Row
 * @typedef {Row & {parent: Box | null, depth: number, start: number, width: number,
 *                  nodes: number[], origins: number[], children: Box[] | null}} Box
 */

/** Every call path. Node 0 is the empty one, and a parent comes before its children. */
class Paths {
  /** @param {Func[]} functions @param {Uint32Array} parent @param {Uint32Array} func */
  constructor(functions, parent, func) {
    this.functions = functions;
    this.parent = parent;
    this.func = func;
    this.count = parent.length;
    this.firstChild = new Uint32Array(this.count);
    this.nextSibling = new Uint32Array(this.count);
    for (let node = this.count - 1; node > 0; node--) {
      this.nextSibling[node] = this.firstChild[parent[node]];
      this.firstChild[parent[node]] = node;
    }
    this.outermost = this.findOutermost();
  }

  /** Marks the nodes whose function is not among their callers, so that recursion counts once. */
  findOutermost() {
    const { func, parent, firstChild, nextSibling } = this;
    const outermost = new Uint8Array(this.count);
    const open = new Uint32Array(this.functions.length);
    for (let node = firstChild[0]; node; ) {
      outermost[node] = Number(open[func[node]]++ === 0);
      let next = firstChild[node];
      for (; node && !next; node = parent[node]) {
        open[func[node]]--;
        next = nextSibling[node];
      }
      node = next;
    }
    return outermost;
  }

  /**
   * The nodes from the root to a node.
   * @param {number} node
   */
  nodesOf(node) {
    const nodes = [];
    for (let at = node; at; at = this.parent[at]) nodes.push(at);
    return nodes.reverse();
  }

  /**
   * Their functions.
   * @param {number} node
   */
  stackOf(node) {
    return this.nodesOf(node).map((at) => this.func[at]);
  }

  /** @param {Float64Array} own */
  accumulate(own) {
    const total = own.slice();
    for (let node = this.count - 1; node > 0; node--) total[this.parent[node]] += total[node];
    return total;
  }
}

class Weights {
  /**
   * @param {Paths} paths @param {Float64Array} selfA @param {Float64Array} selfB by node
   * @param {Weights} [squares]
   */
  constructor(paths, selfA, selfB, squares) {
    this.squares = squares;
    this.paths = paths;
    this.selfA = selfA;
    this.selfB = selfB;
    this.a = paths.accumulate(selfA);
    this.b = paths.accumulate(selfB);
  }
}

/** @param {Weights} weights @returns {Row[]} one for each function */
function sumByFunction(weights) {
  const { count, func, outermost, functions } = weights.paths;
  const [a, b, selfA, selfB] = [0, 1, 2, 3].map(() => new Float64Array(functions.length));
  for (let node = 1; node < count; node++) {
    const at = func[node];
    selfA[at] += weights.selfA[node];
    selfB[at] += weights.selfB[node];
    if (outermost[node]) {
      a[at] += weights.a[node];
      b[at] += weights.b[node];
    }
  }
  return functions.map((_, at) =>
    ({ func: at, a: a[at], b: b[at], selfA: selfA[at], selfB: selfB[at] }));
}

/** A flame graph. A box finds its children when first asked, so only what is seen costs time. */
class Tree {
  /**
   * @param {Weights} weights
   * @param {{inverted: boolean, focus: number, mix: number}} shape `focus` is the function at the
   *     root, or 0 for all. `mix` is how much `b` counts in a width, from 0 to 1.
   */
  constructor(weights, shape) {
    this.weights = weights;
    this.shape = shape;
    this.root = Tree.box(shape.focus, null);
    const { count, func, outermost } = weights.paths;
    if (shape.focus) {
      for (let node = 1; node < count; node++)
        if (func[node] === shape.focus && outermost[node]) this.add(this.root, node, node);
    } else if (shape.inverted) {
      for (let node = 0; node < count; node++)
        if (weights.selfA[node] || weights.selfB[node]) this.add(this.root, node, node);
    } else {
      this.add(this.root, 0, 0);
    }
    this.root.width = 1;
  }

  /** @param {number} func @param {Box | null} parent @returns {Box} */
  static box(func, parent) {
    const depth = parent ? parent.depth + 1 : 0;
    return { func, parent, depth, a: 0, b: 0, selfA: 0, selfB: 0, start: 0, width: 0, nodes: [],
             origins: [], children: null };
  }

  /** @param {{a: number, b: number}} amounts */
  size(amounts) {
    return amounts.a * (1 - this.shape.mix) + amounts.b * this.shape.mix;
  }

  /**
   * @param {Amounts} sum @param {Weights} weights @param {number} node
   * @param {boolean} leaves whether its callees are left out
   * @param {boolean} isOwn whether its self weight is that of `sum`
   */
  static gather(sum, weights, node, leaves, isOwn) {
    sum.a += (leaves ? weights.selfA : weights.a)[node];
    sum.b += (leaves ? weights.selfB : weights.b)[node];
    if (!isOwn) return;
    sum.selfA += weights.selfA[node];
    sum.selfB += weights.selfB[node];
  }

  /** @param {Box} box @param {number} node @param {number} origin the node whose weight it has */
  add(box, node, origin) {
    const { weights, shape } = this;
    const leaves = shape.inverted && !shape.focus;
    const isOwn = node === origin && box.func !== 0;
    Tree.gather(box, weights, origin, leaves, isOwn);
    if (weights.squares) {
      box.squares = box.squares || { a: 0, b: 0, selfA: 0, selfB: 0 };
      Tree.gather(box.squares, weights.squares, origin, leaves, isOwn);
    }
    box.nodes.push(node);
    box.origins.push(origin);
  }

  /** @param {Box} box @param {(node: number, origin: number) => void} visit */
  step(box, visit) {
    const { a, b, paths } = this.weights;
    box.nodes.forEach((node, index) => {
      if (this.shape.inverted) {
        const next = box.func ? paths.parent[node] : node;
        if (next) visit(next, box.origins[index]);
        return;
      }
      for (let child = paths.firstChild[node]; child; child = paths.nextSibling[child])
        if (a[child] || b[child]) visit(child, child);
    });
  }

  /**
   * Heaviest first.
   * @param {Box} box
   */
  children(box) {
    if (box.children) return box.children;
    /** @type {Map<number, Box>} */
    const byFunction = new Map();
    this.step(box, (node, origin) => {
      const func = this.weights.paths.func[node];
      let child = byFunction.get(func);
      if (!child) byFunction.set(func, (child = Tree.box(func, box)));
      this.add(child, node, origin);
    });
    box.children = [...byFunction.values()].filter((child) => this.size(child) > 0);
    box.children.sort((x, y) => this.size(y) - this.size(x) || x.func - y.func);
    let start = box.start;
    for (const child of box.children) {
      child.start = start;
      child.width = this.size(child) / this.size(this.root);
      start += child.width;
    }
    return box.children;
  }

  /**
   * The box that these functions lead to from the root, or as far as they do.
   * @param {number[]} path
   */
  follow(path) {
    let box = this.root;
    for (const func of path) {
      const next = this.children(box).find((child) => child.func === func);
      if (!next) break;
      box = next;
    }
    return box;
  }

  /** @param {Box} box */
  static pathTo(box) {
    const path = [];
    for (let at = box; at.parent; at = at.parent) path.push(at.func);
    return path.reverse();
  }
}
