/* Two profiles as one graph. Weights are shares of each one's total: `a` after and `b` before. */
/* exported ComparedSubject */

/** A change in the samples' shares of fewer standard errors than this is taken for noise. */
const NOISE_ERRORS = 3;

/**
 * Functions are matched by name alone, since two builds seldom share a file name.
 * @param {Paths[]} sides
 * @returns {{paths: Paths, nodes: Uint32Array[]}} and what each side's nodes have become
 */
function mergePaths(sides) {
  /** @type {Func[]} */
  const functions = [];
  const byLabel = new Map();
  const ids = sides.map((side) => side.functions.map((func, index) => {
    const key = index ? func.label : null;
    if (!byLabel.has(key)) byLabel.set(key, functions.push(func) - 1);
    return byLabel.get(key);
  }));
  const parent = [0];
  const func = [0];
  const known = new Map();
  const nodes = sides.map((side, which) => {
    const merged = new Uint32Array(side.count);
    for (let node = 1; node < side.count; node++) {
      const id = ids[which][side.func[node]];
      const key = merged[side.parent[node]] * functions.length + id;
      if (!known.has(key)) {
        known.set(key, parent.push(merged[side.parent[node]]) - 1);
        func.push(id);
      }
      merged[node] = known.get(key);
    }
    return merged;
  });
  return { paths: new Paths(functions, Uint32Array.from(parent), Uint32Array.from(func)), nodes };
}

/** @implements {Subject} */
class ComparedSubject {
  /** @param {Profile} before @param {Profile} after @param {number} measure */
  constructor(before, after, measure) {
    const { paths, nodes } = mergePaths([after.paths, before.paths]);
    this.paths = paths;
    this.measure = measure;
    const sides = [after, before].map((profile, side) => {
      const own = profile.weigh({ ...EVERYTHING, measure });
      const [total, samples] = [own.value, own.samples].map((values) =>
        values.reduce((left, right) => left + right, 0));
      const shares = new Float64Array(paths.count);
      own.value.forEach((value, node) => (shares[nodes[side][node]] += value / (total || 1)));
      return { about: profile.about, shares, total, samples };
    });
    this.after = sides[0];
    this.before = sides[1];
    this.weights = new Weights(paths, this.after.shares, this.before.shares);
    this.columns = [
      this.changeColumn("Self ±", "selfA", "selfB"), this.changeColumn("Total ±", "a", "b"),
      ComparedSubject.shareColumn("Before", "b"), ComparedSubject.shareColumn("After", "a"),
      nameColumns(paths.functions)[0],
    ];
  }

  /** @param {string} title @param {"a" | "b"} field @returns {Column} */
  static shareColumn(title, field) {
    return { title, kind: "number", key: (row) => row[field],
             fill: (row, cell) => cell.append(formatPercent(row[field], 1)) };
  }

  /**
   * @param {string} title @param {"a" | "selfA"} after @param {"b" | "selfB"} before
   * @returns {Column}
   */
  changeColumn(title, after, before) {
    const fill = (/** @type {Row} */ row, /** @type {HTMLElement} */ cell) => {
      const way = row[after] > row[before] ? "more" : "less";
      cell.classList.add(this.isNoise(row[after], row[before]) ? "faint" : way);
      cell.append(ComparedSubject.points(row[after] - row[before]));
    };
    return { title, kind: "number", key: (row) => Math.abs(row[after] - row[before]), fill };
  }

  /** @param {number} change */
  static points(change) {
    const size = Math.abs(100 * change).toFixed(2);
    return size === "0.00" ? size : `${change > 0 ? "+" : "−"}${size}`;
  }

  /**
   * Waits are timed, not sampled, so only CPU shares have noise.
   * @param {number} after @param {number} before
   */
  isNoise(after, before) {
    if (Math.abs(after - before) < 1e-9) return true;
    const [n, m] = [this.after.samples, this.before.samples];
    if (this.measure || !n || !m) return false;
    const pooled = (after * n + before * m) / (n + m);
    return (after - before) ** 2 < NOISE_ERRORS ** 2 * pooled * (1 - pooled) * (1 / n + 1 / m);
  }

  weigh() {
    return this.weights;
  }

  /** @param {number} change from -1, gone, to 1, new */
  static tint(change) {
    if (!change) return isDark() ? "#3a404c" : "#dfe2e8";
    const depth = Math.sqrt(Math.abs(change));
    const hue = change > 0 ? 3 : 215;
    return isDark() ? `hsl(${hue}, ${25 + 45 * depth}%, ${27 + 15 * depth}%)`
                    : `hsl(${hue}, 90%, ${91 - 23 * depth}%)`;
  }

  /** @param {Row} row */
  color({ a, b }) {
    return ComparedSubject.tint(this.isNoise(a, b) ? 0 : (a - b) / Math.max(a, b));
  }

  legend() {
    return [swatch(ComparedSubject.tint(0.7), "larger share"),
            swatch(ComparedSubject.tint(-0.7), "smaller share"),
            swatch(ComparedSubject.tint(0), this.measure ? "unchanged" : "within noise")];
  }

  /** @param {{a: number, b: number}} amounts */
  share({ a, b }) {
    return `${formatPercent(b, 1)} → ${formatPercent(a, 1)}`;
  }

  /** @param {Row} row */
  facts(row) {
    /** @type {(title: string, a: number, b: number) => string} */
    const line = (title, a, b) =>
      `${title} ${this.share({ a, b })} (${ComparedSubject.points(a - b)} points` +
      `${!this.measure && a !== b && this.isNoise(a, b) ? ", within noise" : ""})`;
    return [line("Total", row.a, row.b), line("Self", row.selfA, row.selfB)];
  }

  total() {
    const totals = [this.before, this.after].map(({ about, total }) =>
      this.measure || about.timed ? formatTime(total) : `${formatCount(total)} ${about.event}`);
    return `${["CPU", "Off-CPU", "Wall"][this.measure]}: ${totals.join(" → ")}`;
  }

  whyEmpty() {
    return (this.after.total ? this.before : this.after).about.empty[this.measure];
  }
}
