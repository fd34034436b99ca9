/*
 * Two profiles as one graph, as analysis/changes.c matched and scaled them. Weights are shares: `a`
 * after and `b` before.
 */
/* exported ComparedSubject */

/**
 * @typedef {{absolute: boolean, allSampled: boolean, step: number[], variation: number,
 *            errors: number, rounding: number}} NoiseRule as `struct noise_rule`
 * @typedef {{functions: [string, string, number][], nodes: number, runs: number[],
 *            rule: NoiseRule}} Comparison
 * @typedef {["b", "a"] | ["selfB", "selfA"]} Fields of an amount before and after
 */

/** @type {Fields} */
const TOTAL = ["b", "a"];
/** @type {Fields} */
const SELF = ["selfB", "selfA"];

/**
 * The test of `judge` in analysis/changes.c, which explains it.
 * @param {NoiseRule} rule @param {number[]} share @param {number[]} squares before and after
 */
function isWithinNoise(rule, share, squares) {
  const { absolute, allSampled, step, variation, errors, rounding } = rule;
  const [before, after] = share.map((part, side) =>
    (absolute ? squares[side] : squares[side] * (1 - 2 * part) + step[side] * part ** 2));
  const steps = step[0] + step[1];
  const pooled = allSampled ? (share[0] * step[1] + share[1] * step[0]) / steps : 0;
  const sampling = Math.max(0, before + after, pooled * (absolute ? 1 : 1 - pooled) * steps);
  const noise = errors * Math.sqrt(sampling + variation * ((share[0] + share[1]) / 2) ** 2);
  return Math.abs(share[1] - share[0]) <= noise + rounding;
}

/** @param {NumberReader} reader @param {Comparison} comparison */
function readWeights(reader, { functions, nodes }) {
  const [parent, func] = [0, 1].map(() => new Uint32Array(nodes));
  const columns = [0, 1, 2, 3].map(() => new Float64Array(nodes));
  for (let node = 0; node < nodes; node++) {
    parent[node] = node - reader.next();
    func[node] = reader.next();
    for (const column of columns) column[node] = reader.double();
  }
  const paths = new Paths(functions.map(([label, module, kind]) => ({ label, module, kind })),
                          parent, func);
  const [before, squaresBefore, after, squaresAfter] = columns;
  return new Weights(paths, after, before, new Weights(paths, squaresAfter, squaresBefore));
}

/** @implements {Subject} */
class ComparedSubject {
  /** @param {NumberReader} reader */
  constructor(reader) {
    /** @type {About[]} */
    this.abouts = [reader.json(), reader.json()];
    /** @type {Comparison} */
    this.comparison = reader.json();
    this.weights = readWeights(reader, this.comparison);
    this.paths = this.weights.paths;
    this.measure = this.abouts[0].measures[0];
    /** What the table compares. */
    this.fields = SELF;
    this.columns = [this.shareColumn(0), this.shareColumn(1), this.changeColumn(),
                    this.verdictColumn(), nameColumns(this.paths.functions)[0]];
    this.firstSort = 3;
    this.frames = [FRAMES.all];
  }

  /** @param {number} side @returns {Column} */
  shareColumn(side) {
    const key = (/** @type {Row} */ row) => row[this.fields[side]];
    return { title: ["Before", "After"][side], kind: "number", key,
             fill: (row, cell) => cell.append(formatPercent(key(row), 1)) };
  }

  /** @param {Row} row @param {Fields} fields */
  change(row, [before, after] = this.fields) {
    return row[after] - row[before];
  }

  /** @param {Row} row @param {Fields} fields @returns {"grew" | "shrank" | "noise" | "none"} */
  verdict(row, fields = this.fields) {
    const doubt = this.doubt(row, fields);
    if (doubt) return doubt === "not code" ? "none" : "noise";
    return this.change(row, fields) > 0 ? "grew" : "shrank";
  }

  /** @returns {Column} */
  changeColumn() {
    const fill = (/** @type {Row} */ row, /** @type {HTMLElement} */ cell) => {
      cell.classList.add(this.verdict(row));
      cell.append(ComparedSubject.points(this.change(row)));
    };
    return { title: "Change", kind: "number", key: (row) => this.change(row), fill };
  }

  /**
   * It sorts as the table of `diff` does: by size, with those beyond noise first.
   * @returns {Column}
   */
  verdictColumn() {
    const fill = (/** @type {Row} */ row, /** @type {HTMLElement} */ cell) => {
      cell.classList.add(this.verdict(row));
      cell.append(this.verdict(row));
    };
    const key = (/** @type {Row} */ row) => {
      const size = Math.abs(this.change(row));
      return this.doubt(row, this.fields) ? -1 / (1 + size) : size;
    };
    return { title: "Verdict", kind: "verdict", key, fill };
  }

  /** @param {number} change */
  static points(change) {
    const size = Math.abs(100 * change).toFixed(2);
    return size === "0.00" ? size : `${change > 0 ? "+" : "−"}${size}`;
  }

  /**
   * Why a change gets no verdict, or "" if it gets one.
   * @param {Row} row @param {Fields} fields
   */
  doubt(row, fields) {
    if (this.paths.functions[row.func].kind === KIND.incomplete) return "not code";
    const share = fields.map((field) => row[field]);
    const squares = fields.map((field) => (row.squares ? row.squares[field] : 0));
    return isWithinNoise(this.comparison.rule, share, squares) ? "within noise" : "";
  }

  weigh() {
    return this.weights;
  }

  /** @param {Weights} weights */
  rank(weights) {
    const rows = sumByFunction(weights);
    if (weights.squares)
      sumByFunction(weights.squares).forEach((squares, func) => (rows[func].squares = squares));
    return rows.filter((row) => row.a || row.b);
  }

  firstFrames() {
    return FRAMES.all;
  }

  culprit() {
    return [];
  }

  /** @param {State} state */
  show(state) {
    this.fields = state.totals ? TOTAL : SELF;
  }

  narrowings() {
    return [];
  }

  /** @param {Row} row */
  mark(row) {
    return { grew: "▲ ", shrank: "▼ ", noise: "", none: "" }[this.verdict(row, TOTAL)];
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
  color(row) {
    const { a, b } = row;
    return ComparedSubject.tint(this.doubt(row, TOTAL) ? 0 : (a - b) / Math.max(a, b));
  }

  legend() {
    const [more, less] = this.comparison.rule.absolute ? ["more than before", "less"]
                                                       : ["larger share", "smaller share"];
    return [swatch(ComparedSubject.tint(0.7), `▲ ${more}`),
            swatch(ComparedSubject.tint(-0.7), `▼ ${less}`),
            swatch(ComparedSubject.tint(0), "within noise")];
  }

  /** @param {{a: number, b: number}} amounts */
  share({ a, b }) {
    return `${formatPercent(b, 1)} → ${formatPercent(a, 1)}`;
  }

  /** @param {Row} row */
  facts(row) {
    /** @type {(title: string, fields: Fields) => string} */
    const line = (title, fields) => {
      const [b, a] = fields.map((field) => row[field]);
      const doubt = a !== b && this.doubt(row, fields);
      return `${title} ${this.share({ a, b })} (${ComparedSubject.points(a - b)} points` +
             `${doubt ? `, ${doubt}` : ""})`;
    };
    return [line("Total", TOTAL), line("Self", SELF)];
  }

  total() {
    const { runs, rule } = this.comparison;
    const totals = this.abouts.map(({ measures: [measure] }, side) =>
      formatValue(measure, measure.total / runs[side]));
    return `${measureTitle(this.measure.name)}: ${totals.join(" → ")}` +
           `${Math.max(...runs) > 1 ? " a run" : ""}` +
           `${rule.absolute ? " · in percent of before" : ""}`;
  }

  whyEmpty() {
    return this.measure.empty;
  }
}
