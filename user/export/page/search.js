/* What a search finds: functions by name, module or file, and their frames in the view. */
/* exported markFunctions, Matches */

const MOST_MATCHES = 500;

/**
 * Text, in any case unless it has capitals; or /a regular expression/. Null if that is not valid.
 * @param {string} query
 * @returns {((text: string) => boolean) | null}
 */
function parseSearch(query) {
  const pattern = /^\/(.+?)\/?$/.exec(query);
  const anyCase = query === query.toLowerCase();
  if (!pattern) return (text) => (anyCase ? text.toLowerCase() : text).includes(query);
  try {
    const expression = new RegExp(pattern[1], anyCase ? "i" : "");
    return (text) => expression.test(text);
  } catch (invalid) {
    return null;
  }
}

/**
 * Null for a query that is empty or not valid. A file's folders count only if the query has a `/`
 * inside it, or most words would match all of a project.
 * @param {string} query @param {Func[]} functions @param {SourceFile[]} sources
 */
function markFunctions(query, functions, sources) {
  const test = query && parseSearch(query);
  if (!test) return null;
  const marked = Uint8Array.from(functions, ({ label, module }, func) =>
    Number(func > 0 && (test(label) || Boolean(module && test(module)))));
  const withFolders = query.replace(/^\/(.+?)\/?$/, "$1").includes("/");
  for (const { path, sites } of sources)
    if (test(withFolders ? path : baseName(path))) sites.forEach(([, func]) => (marked[func] = 1));
  return marked;
}

class Matches {
  /** @param {Tree} tree @param {Uint8Array} marked by function @param {View} view */
  constructor(tree, marked, view) {
    this.tree = tree;
    this.marked = marked;
    this.view = view;
    /** By node: the weights of its stacks that have a match at it, or further from the root. */
    this.a = new Float64Array(tree.weights.paths.count);
    this.b = new Float64Array(tree.weights.paths.count);
    /** By node: whether there is such a match. */
    this.leads = new Uint8Array(tree.weights.paths.count);
    this.survey();
    this.share = this.addUp();
    this.boxes = this.list();
  }

  survey() {
    const { a, b, leads, marked, tree: { weights, shape } } = this;
    const { count, parent, func } = weights.paths;
    if (shape.inverted) {
      for (let node = 1; node < count; node++)
        leads[node] = marked[func[node]] | leads[parent[node]];
      return;
    }
    for (let node = count - 1; node > 0; node--) {
      if (marked[func[node]]) {
        a[node] = weights.a[node];
        b[node] = weights.b[node];
      }
      if (!a[node] && !b[node]) continue;
      a[parent[node]] += a[node];
      b[parent[node]] += b[node];
      leads[node] = leads[parent[node]] = 1;
    }
  }

  /**
   * How much of a box is in the view, from 0 to 1.
   * @param {Box} box
   */
  inView({ start, width }) {
    const { view } = this;
    const seen = overlap({ from: view.start, to: view.start + view.width }, start, start + width);
    return seen > 1e-6 * Math.min(width, view.width) ? Math.min(1, seen / width) : 0;
  }

  /** The weights, in the view, of the stacks that have a match. */
  addUp() {
    const { tree } = this;
    const { weights, shape } = tree;
    const [ownA, ownB] = shape.focus ? [weights.a, weights.b] : [weights.selfA, weights.selfB];
    const sum = { a: 0, b: 0 };
    const waiting = [tree.root];
    for (let box; (box = waiting.pop()); ) {
      const part = this.inView(box);
      const { nodes, origins } = box;
      if (this.marked[box.func]) {
        sum.a += part * box.a;
        sum.b += part * box.b;
      } else if (part > 1 - 1e-6) {
        nodes.forEach((node, index) => {
          sum.a += shape.inverted ? this.leads[node] * ownA[origins[index]] : this.a[node];
          sum.b += shape.inverted ? this.leads[node] * ownB[origins[index]] : this.b[node];
        });
      } else if (part) {
        for (const child of tree.children(box)) waiting.push(child);
      }
    }
    return sum;
  }

  /**
   * The matching boxes in the view, widest first; one that a match calls is part of that match. It
   * looks at wide boxes before narrow ones, and stops once it has more than MOST_MATCHES.
   */
  list() {
    const { tree, marked } = this;
    /** @type {Box[]} */
    const found = [];
    let waiting = tree.size(tree.root) ? [tree.root] : [];
    for (let least = 0.01; waiting.length && found.length <= MOST_MATCHES; least /= 4) {
      const narrower = [];
      for (let box; (box = waiting.pop()); ) {
        if (box.width < least) {
          narrower.push(box);
        } else if (this.inView(box) && box.nodes.some((node) => this.leads[node])) {
          if (marked[box.func] && !(box.parent && marked[box.parent.func])) found.push(box);
          for (const child of tree.children(box)) waiting.push(child);
        }
      }
      waiting = narrower;
    }
    return found.sort((a, b) => b.width - a.width || a.start - b.start).slice(0, MOST_MATCHES + 1);
  }

  /** @param {Box} cursor */
  count(cursor) {
    const { length } = this.boxes;
    const all = length > MOST_MATCHES ? `${MOST_MATCHES}+` : String(length);
    const at = this.boxes.indexOf(cursor);
    return at < 0 ? `${all} match${length === 1 ? "" : "es"}` : `${at + 1} of ${all}`;
  }
}
