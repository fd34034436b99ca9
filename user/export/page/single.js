/* How one profile is presented. compare.js has the same interface, `Subject`, for two. */
/* exported SingleSubject, nameColumns, swatch, isDark */

/**
 * @typedef {object} Subject
 * @property {About[]} abouts one, or before and after
 * @property {Paths} paths
 * @property {Column[]} columns
 * @property {(state: State) => Weights} weigh also brings its own controls up to date
 * @property {(row: Row) => string} color
 * @property {(row: Row) => string[]} facts
 * @property {(amounts: {a: number, b: number}) => string} share
 * @property {() => string} total
 * @property {() => string} whyEmpty
 * @property {() => Node[]} legend
 */

const MODULE_HUES = [28, 140, 200, 50, 340, 172, 85, 305];
const KERNEL_HUE = 258;
const MOST_CHOICES = 1000; // in a menu, heaviest first

function isDark() {
  return document.documentElement.classList.contains("dark");
}

/** @param {string} color @param {string} text */
function swatch(color, text) {
  const square = make("i", "swatch");
  square.style.background = color;
  return make("span", "", square, text);
}

/**
 * A label in two parts, so that its module or namespaces are cut before what tells it from others.
 * @param {string} label
 */
function splitLabel(label) {
  let at = label.search(OFFSET);
  for (let index = 0, depth = 0; index < label.length; index++) {
    depth += Number("<(".includes(label[index])) - Number(">)".includes(label[index]));
    if (depth === 0 && label.startsWith("::", index)) at = index;
  }
  if (at <= 0) return label;
  return make("div", "split", ...[label.slice(0, at), label.slice(at)].map((part) =>
    make("span", "", part)));
}

/** @param {Func[]} functions @returns {Column[]} */
function nameColumns(functions) {
  return [
    { title: "Function", kind: "name", key: (row) => functions[row.func].label,
      fill: (row, cell) => cell.append(splitLabel(functions[row.func].label)) },
    { title: "Module", kind: "module", key: (row) => functions[row.func].module,
      fill: (row, cell) => cell.append(functions[row.func].module) },
  ];
}

/** @implements {Subject} */
class SingleSubject {
  /** @param {Profile} profile @param {(change: Partial<State>) => void} update */
  constructor(profile, update) {
    this.abouts = [profile.about];
    this.profile = profile;
    this.about = profile.about;
    this.paths = profile.paths;
    this.measure = this.about.measures[0];
    this.sum = { a: 0, b: 0 };
    this.filtered = false;
    this.activityKey = "";
    this.modules = this.rankModules();
    this.strip = new Strip(this.about.timeline, (range) => update({ range }),
                           (value) => this.format(value));
    this.containers = element("#container", HTMLSelectElement);
    this.containers.hidden = this.about.containers.every((name) => name === "[none]");
    this.containers.onchange = () =>
      update({ container: Number(this.containers.value), process: -1, thread: -1 });
    this.processes = element("#process", HTMLSelectElement);
    this.threads = element("#thread", HTMLSelectElement);
    this.processes.onchange = () => update({ process: Number(this.processes.value), thread: -1 });
    this.threads.onchange = () => update({ thread: Number(this.threads.value) });
    this.columns = [this.shareColumn("Self", "selfA"), this.shareColumn("Total", "a"),
                    ...nameColumns(this.paths.functions)];
    /** @type {(name: string, more: object) => HTMLElement} */
    const button = (name, more) =>
      Object.assign(make("button", "", measureTitle(name)), { value: name }, more);
    element("#measure", HTMLElement).append(
      ...this.about.measures.map(({ name }) => button(name, {})),
      ...this.about.absent.map((name) =>
        button(name, { disabled: true, title: "Record with --off-cpu" })));
  }

  /** Hues for the modules that cover most of the graph. They stay put as the selection changes. */
  rankModules() {
    const { paths, profile } = this;
    const totals = paths.accumulate(profile.weigh(EVERYTHING).value);
    const byFunction = new Float64Array(paths.functions.length);
    totals.forEach((total, node) => (byFunction[paths.func[node]] += total));
    /** @type {Map<string, number>} */
    const areas = new Map();
    paths.functions.forEach(({ module, kind }, func) => {
      if (module && kind !== KIND.kernel)
        areas.set(module, (areas.get(module) || 0) + byFunction[func]);
    });
    const ranked = [...areas].sort((left, right) => right[1] - left[1]);
    return new Map(ranked.slice(0, MODULE_HUES.length).map(([name], rank) =>
      [name, MODULE_HUES[rank]]));
  }

  /** @param {string} title @param {"a" | "selfA"} field @returns {Column} */
  shareColumn(title, field) {
    const fill = (/** @type {Row} */ row, /** @type {HTMLElement} */ cell) => {
      cell.append(formatPercent(row[field], this.sum.a));
      cell.classList.toggle("faint", !row[field]);
      cell.style.setProperty("--share", `${(100 * row[field]) / this.sum.a}%`);
    };
    return { title, kind: "number", key: (row) => row[field], fill };
  }

  /** @param {State} state */
  weigh(state) {
    const { value, samples, byThread } = this.profile.weigh(state);
    const weights = new Weights(this.paths, value, samples);
    this.measure = this.about.measures[state.measure];
    this.sum = { a: weights.a[0], b: weights.b[0] };
    this.filtered =
      Math.max(state.container, state.process, state.thread) >= 0 || state.range.to > 0;
    const key = [state.measure, state.container, state.process, state.thread].join();
    if (key !== this.activityKey) this.strip.activity = this.profile.activity(state);
    this.activityKey = key;
    this.strip.range = state.range;
    this.strip.draw();
    this.listThreads(state, byThread);
    return weights;
  }

  /** @param {State} state @param {Float64Array} byThread */
  listThreads(state, byThread) {
    const { threads, processes, containers } = this.about;
    const whole = byThread.reduce((left, right) => left + right, 0);
    /** @type {(select: HTMLSelectElement, all: string, chosen: number,
     *          choices: {index: number, text: string, value: number}[]) => void} */
    const fill = (select, all, chosen, choices) => {
      const listed = choices.sort((left, right) => right.value - left.value)
        .filter(({ index, value }, rank) => (value > 0 && rank < MOST_CHOICES) || index === chosen);
      const count = choices.filter(({ value }) => value > 0).length;
      select.replaceChildren(new Option(`${all} (${formatCount(count)})`, "-1"));
      for (const { text, value, index } of listed)
        select.add(new Option(`${text} · ${formatPercent(value, whole)}`, String(index)));
      select.value = String(chosen);
    };
    const byProcess = processes.map(({ name, pid }, index) =>
      ({ index, text: `${name} (${pid})`, value: 0 }));
    const byContainer = containers.map((text, index) => ({ index, text, value: 0 }));
    const byId = new Map();
    threads.forEach(({ process, tid, name }, index) => {
      const { first, container } = processes[process];
      byContainer[container].value += byThread[index];
      if (this.profile.wantsProcess({ ...state, process: -1 }, process))
        byProcess[first].value += byThread[index];
      if (!this.profile.wantsProcess(state, process)) return;
      const id = `${first} ${tid}`;
      const value = byThread[index] + (byId.has(id) ? byId.get(id).value : 0);
      byId.set(id, { index, text: `${name} (${tid})`, value });
    });
    fill(this.containers, "All containers", state.container, byContainer);
    fill(this.processes, "All processes", state.process, byProcess);
    fill(this.threads, "All threads", state.thread, [...byId.values()]);
  }

  /** @param {number | undefined} hue @param {number} shade from 0 to 1 */
  static tint(hue, shade) {
    if (hue === undefined) return `hsl(35, 14%, ${(isDark() ? 27 : 77) + shade * 7}%)`;
    return isDark() ? `hsl(${hue - 5 + shade * 10}, 42%, ${27 + shade * 7}%)`
                    : `hsl(${hue - 5 + shade * 10}, ${hue < 60 ? 88 : 58}%, ${73 + shade * 9}%)`;
  }

  /** @param {Row} row */
  color(row) {
    const { label, module, kind } = this.paths.functions[row.func];
    if (kind === KIND.incomplete) return isDark() ? "#93262c" : "#ff9a9a";
    if (!row.func) return styleOf("line");
    let hash = 0;
    for (let at = Math.min(label.length, 24); at-- > 0; )
      hash = (hash * 31 + label.charCodeAt(at)) % 997;
    const hue = module && kind === KIND.kernel ? KERNEL_HUE : this.modules.get(module);
    return SingleSubject.tint(hue, hash / 997);
  }

  legend() {
    const shown = [...this.modules];
    if (this.paths.functions.some(({ kind }) => kind === KIND.kernel))
      shown.splice(1, 0, ["kernel", KERNEL_HUE]);
    return shown.map(([name, hue]) => swatch(SingleSubject.tint(hue, 0.5), name));
  }

  /** @param {number} value */
  format(value) {
    return formatValue(this.measure, value);
  }

  /** @param {number} value @param {number} samples */
  amount(value, samples) {
    return this.format(value) +
      (this.measure.sampled ? ` · ${formatCount(samples, "sample")}` : "");
  }

  /** @param {{a: number}} amounts */
  share(amounts) {
    return formatPercent(amounts.a, this.sum.a);
  }

  /** @param {Row} row */
  facts(row) {
    /** @type {(a: number, b: number) => string} */
    const part = (a, b) => (a ? `${this.share({ a })} · ${this.amount(a, b)}` : "none");
    return [`Total ${part(row.a, row.b)}`, `Self ${part(row.selfA, row.selfB)}`];
  }

  total() {
    return this.amount(this.sum.a, this.sum.b);
  }

  whyEmpty() {
    return this.filtered ? "this selection has nothing in it" : this.measure.empty;
  }
}
