/* How one profile is presented. compare.js has the same interface, `Subject`, for two. */
/* exported SingleSubject, nameColumns, isDark */

/**
 * @typedef {object} Subject
 * @property {About[]} abouts one, or before and after
 * @property {Paths} paths
 * @property {Column[]} columns
 * @property {number} firstSort the column that the table starts sorted by
 * @property {number[]} frames those of FRAMES that it can show
 * @property {(measure: number) => number} firstFrames
 * @property {(state: State) => Weights} weigh
 * @property {(weights: Weights) => Row[]} rank of what `weigh` last gave
 * @property {(state: State) => number[]} culprit the functions that lead to the frame that names
 *   the selected stall, if there is one
 * @property {(state: State, func: number) => void} show its own parts, with this function in front
 * @property {(state: State) => Narrowing[]} narrowings
 * @property {(row: Row) => string} mark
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
  /** @param {Profile} profile @param {Update} update */
  constructor(profile, update) {
    this.abouts = [profile.about];
    this.profile = profile;
    this.about = profile.about;
    this.paths = profile.paths;
    this.measure = this.about.measures[0];
    this.sum = { a: 0, b: 0 };
    this.filtered = false;
    this.firstSort = 0;
    this.frames = profile.frames.offered;
    /** @type {EntryWeights} */
    this.entries = { byEntry: new Float64Array(), selfOf: () => 0 };
    /** @type {Float64Array | null} by node, as shown: how much of its self weight it waited */
    this.waited = null;
    /** By node of the whole stacks: what the colours are given out by. */
    this.overall = profile.weigh(EVERYTHING).value;
    /** @type {Map<string, number>} the hue of each module that has one */
    this.modules = new Map();
    this.shownFrames = -1;
    const activity = new Activity(profile);
    showPrograms(this.about, activity.processes);
    this.timeline = new TimelineView(activity, update);
    this.lines = new LinesPane(profile, (value) => this.format(value));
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

  /** @param {number} measure */
  firstFrames(measure) {
    const { profile, frames } = this;
    const leads = this.about.frames < 0 && frames.includes(FRAMES.runtime) &&
      [this.overall, profile.weigh({ ...EVERYTHING, measure }).value]
        .some((value) => profile.frames.isMostlyRuntime(value));
    return leads ? FRAMES.runtime : frames[0];
  }

  /**
   * Hues for the modules that cover most of the graph. They stay put as the selection changes.
   * @param {Cut} cut
   */
  rankModules(cut) {
    const { paths } = cut;
    const totals = paths.accumulate(FrameChoices.gather(cut, this.overall));
    const byFunction = new Float64Array(paths.functions.length);
    totals.forEach((total, node) => (byFunction[paths.func[node]] += total));
    /** @type {Map<string, number>} */
    const areas = new Map();
    paths.functions.forEach(({ module, kind }, func) => {
      if (module && kind !== KIND.kernel && byFunction[func])
        areas.set(module, (areas.get(module) || 0) + byFunction[func]);
    });
    const ranked = [...areas].sort((left, right) => right[1] - left[1]);
    return new Map(ranked.slice(0, MODULE_HUES.length).map(([name], rank) =>
      [name, MODULE_HUES[rank]]));
  }

  /** @param {string} title @param {"a" | "selfA"} field @returns {Column} */
  shareColumn(title, field) {
    const key = (/** @type {Row} */ row) => (field === "a" && row.interest) || row[field];
    const fill = (/** @type {Row} */ row, /** @type {HTMLElement} */ cell) => {
      cell.append(formatPercent(row[field], this.sum.a));
      cell.classList.toggle("faint", key(row) <= 0);
      cell.style.setProperty("--share", `${(100 * row[field]) / this.sum.a}%`);
    };
    return { title, kind: "number", key, fill };
  }

  /** @param {State} state */
  weigh(state) {
    const { value, samples, byEntry, byThread } = this.profile.weigh(state);
    const cut = this.profile.frames.cut(state.frames);
    const weights = new Weights(cut.paths, FrameChoices.gather(cut, value),
                                FrameChoices.gather(cut, samples));
    if (state.frames !== this.shownFrames) this.modules = this.rankModules(cut);
    this.shownFrames = state.frames;
    this.measure = this.about.measures[state.measure];
    this.sum = { a: weights.a[0], b: weights.b[0] };
    this.filtered =
      Math.max(state.container, state.process, state.thread) >= 0 || state.range.to > 0;
    this.chargeWaits(state, cut, value, byEntry);
    this.listThreads(state, byThread);
    return weights;
  }

  /**
   * Finds how much of the selection is waits, whose self time is their last user frame's.
   * @param {State} state @param {Cut} cut @param {Float64Array} value @param {Float64Array} byEntry
   */
  chargeWaits(state, cut, value, byEntry) {
    const { profile } = this;
    const measure = this.about.measures.findIndex(({ waits, running }) => waits && !running);
    let waits = null;
    if (this.measure.waits && measure >= 0)
      waits = this.measure.running ? profile.weigh({ ...state, measure }) : { value, byEntry };
    const waited = waits && waits.byEntry;
    this.waited = waits && FrameChoices.gather(cut, waits.value);
    /** @type {EntryWeights["selfOf"]} */
    const selfOf = (entry, func) => {
      const leaf = cut.node ? cut.node[profile.node[entry]] : profile.node[entry];
      const wait = waited ? waited[entry] : 0;
      return (cut.paths.func[leaf] === func ? byEntry[entry] - wait : 0) +
        (wait && cut.paths.func[findBearer(cut.paths, leaf)] === func ? wait : 0);
    };
    this.entries = { byEntry, selfOf };
  }

  /** @param {Weights} weights */
  rank(weights) {
    return rankOwnFunctions(weights, this.waited);
  }

  /** @param {State} state */
  culprit(state) {
    return this.timeline.culprit(state);
  }

  /** @param {State} state @param {number} func */
  show(state, func) {
    this.timeline.show(state);
    const culprit = this.culprit(state).pop() || 0;
    const hasLines = this.profile.lines.sites.some((site) => site.func === culprit);
    this.lines.show(func || (hasLines ? culprit : 0), this.entries, this.sum.a);
    element("#unnamed", HTMLElement).hidden =
      !this.about.unnamed || state.frames === FRAMES.runtime;
  }

  /** @param {State} state */
  narrowings({ container, process, thread, range }) {
    const { containers } = this.about;
    /** @type {Narrowing[]} */
    const list = [];
    if (container >= 0) list.push({ text: containers[container], undo: { container: -1 } });
    if (process >= 0)
      list.push({ text: `Process ${this.processText(process)}`, undo: { process: -1 } });
    if (thread >= 0) list.push({ text: `Thread ${this.threadText(thread)}`, undo: { thread: -1 } });
    if (range.to)
      list.push({ text: this.timeline.describe(range), undo: { range: EVERYTHING.range } });
    return list;
  }

  /** @param {number} process */
  processText(process) {
    const { name, pid } = this.about.processes[process];
    return `${this.profile.nameOf({ name, process })} (${pid})`;
  }

  /** @param {number} index */
  threadText(index) {
    const thread = this.about.threads[index];
    return `${this.profile.nameOf(thread)} (${thread.tid})`;
  }

  mark() {
    return "";
  }

  /**
   * Each menu's shares are of what the menus before it have chosen.
   * @param {State} state @param {Float64Array} byThread
   */
  listThreads(state, byThread) {
    const { threads, processes, containers } = this.about;
    const { latestThread } = this.profile;
    /** @type {(select: HTMLSelectElement, all: string, chosen: number,
     *          choices: {index: number, text: string, value: number}[]) => void} */
    const fill = (select, all, chosen, choices) => {
      const whole = choices.reduce((sum, { value }) => sum + value, 0);
      const listed = choices.sort((left, right) => right.value - left.value)
        .filter(({ index, value }, rank) => (value > 0 && rank < MOST_CHOICES) || index === chosen);
      const count = choices.filter(({ value }) => value > 0).length;
      select.replaceChildren(new Option(`${all} (${formatCount(count)})`, "-1"));
      for (const { text, value, index } of listed)
        select.add(new Option(`${text} · ${formatPercent(value, whole)}`, String(index)));
      select.value = String(chosen);
    };
    const byProcess = processes.map((_, index) =>
      ({ index, text: this.processText(index), value: 0 }));
    const byContainer = containers.map((text, index) => ({ index, text, value: 0 }));
    const byLatest = threads.map((_, index) => ({ index, text: this.threadText(index), value: 0 }));
    threads.forEach(({ process }, index) => {
      const { first, container } = processes[process];
      byContainer[container].value += byThread[index];
      if (this.profile.wantsProcess({ ...state, process: -1 }, process))
        byProcess[first].value += byThread[index];
      if (this.profile.wantsProcess(state, process))
        byLatest[latestThread[index]].value += byThread[index];
    });
    fill(this.containers, "All containers", state.container, byContainer);
    fill(this.processes, "All processes", state.process, byProcess);
    fill(this.threads, "All threads", state.thread < 0 ? -1 : latestThread[state.thread], byLatest);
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
    if (this.shownFrames === FRAMES.all &&
        this.paths.functions.some(({ kind }) => kind === KIND.kernel))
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
