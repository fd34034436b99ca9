/* The table's rows for one profile, with waits and passing frames treated as in `report`. */
/* exported rankOwnFunctions, findBearer */

/** As in analysis/passing.c. */
const NEARLY_ALL = 0.9;
const TRUNK = 0.99;
/** The bits of a function's role. */
const IN_RUNTIME = 1;
const IN_LIBRARY = 2;

/**
 * The node whose self time a wait is: the last frame of user space, as analysis/view.c has it.
 * @param {Paths} paths @param {number} leaf
 */
function findBearer({ functions, func, parent }, leaf) {
  if (isState(functions[func[leaf]])) return leaf;
  for (let node = leaf; node; node = parent[node]) if (functions[func[node]].bears) return node;
  return leaf;
}

/**
 * By function: how much of its total it only hands from one caller to one callee; and the sum of
 * its total times its depth.
 * @param {Weights} weights
 */
function measurePassing({ paths, a }) {
  const { count, parent, func, functions, outermost } = paths;
  const [passed, depths] = [0, 1].map(() => new Float64Array(functions.length));
  const roles = Uint8Array.from(functions, (each) =>
    (isRuntimes(each) ? IN_RUNTIME : 0) | (each.library ? IN_LIBRARY : 0));
  const mostOut = new Float64Array(count);
  const depth = new Uint16Array(count);
  for (let node = 1; node < count; node++) {
    mostOut[parent[node]] = Math.max(mostOut[parent[node]], a[node]);
    depth[node] = depth[parent[node]] + 1;
  }
  for (let node = 1; node < count; node++) {
    if (!a[node] || !outermost[node]) continue;
    const own = roles[func[node]];
    const isHandler = own === IN_RUNTIME && roles[func[parent[node]]] === (IN_RUNTIME | IN_LIBRARY);
    const isHanded = !parent[node] || a[node] >= NEARLY_ALL * a[parent[node]];
    const handsOn = own & IN_LIBRARY || mostOut[node] >= NEARLY_ALL * a[node];
    if (!isHandler && (a[node] >= TRUNK * a[0] || (isHanded && handsOn)))
      passed[func[node]] += a[node];
    depths[func[node]] += a[node] * depth[node];
  }
  return { passed, depths };
}

/**
 * A row's `interest` is its total. That of a function which only passes time on is negative, and
 * greater for one that is deep and heavy.
 * @param {Weights} weights @param {Float64Array | null} waited that part of each self weight
 */
function rankOwnFunctions(weights, waited) {
  const { paths } = weights;
  const rows = sumByFunction(weights);
  const moved = new Float64Array(rows.length);
  if (waited) {
    const own = weights.selfA.map((value, node) => Math.max(0, value - waited[node]));
    waited.forEach((value, node) => value && (own[findBearer(paths, node)] += value));
    own.forEach((value, node) => (moved[paths.func[node]] += value));
  }
  const { passed, depths } = measurePassing(weights);
  return rows.filter((row) => row.a || row.b).map((row) => {
    const selfA = waited ? moved[row.func] : row.selfA;
    const onlyWaits = waited && !selfA && paths.functions[row.func].kind === KIND.kernel;
    const passes = Math.min(passed[row.func], row.a - selfA) >= NEARLY_ALL * row.a;
    const interest = passes ? -1 / (1 + depths[row.func] / weights.a[0]) : row.a;
    return { func: row.func, a: row.a, b: row.b, selfA, selfB: row.selfB,
             interest: onlyWaits ? -1 : interest };
  });
}
