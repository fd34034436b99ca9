/* Ties the page together: a change of state is worked through to whatever depends on it. */

const MIXES = { before: 1, both: 0.5, after: 0 };
/** What the end of a label means. */
const SUFFIXES = { "_[k]": "kernel", "_[j]": "JIT or interpreted", "_[a]": "async task",
                   "_[i]": "inlined" };

/** @typedef {{text: string, undo: Partial<State>}} Narrowing */

class App {
  /** @param {{measure: number, compared: boolean, reader: NumberReader}} data */
  constructor({ measure, compared, reader }) {
    document.body.classList.toggle("compared", compared);
    /** @type {Subject} */
    this.subject = compared ? new ComparedSubject(reader) : new SingleSubject(
      new Profile(reader), (change, gesture) => this.update(change, gesture));
    showHeader(this.subject.abouts, () => this.update({ search: "[incomplete:" }));
    this.functions = this.subject.paths.functions;
    this.suffixes = Object.entries(SUFFIXES).filter(([suffix]) =>
      this.functions.some(({ label }) => label.endsWith(suffix)));
    this.address = new Address({
      ...EVERYTHING, measure, frames: this.subject.firstFrames(measure),
      window: EVERYTHING.range, inverted: false, focus: 0,
      mix: compared ? MIXES.both : 0, search: "", zoom: [], view: [], table: true, lanes: true,
      sort: 2 * this.subject.firstSort, totals: false, theme: "",
    }, this.subject, (state) => this.update(state));
    this.state = this.address.state;
    this.weights = this.subject.weigh(this.state);
    this.rows = this.subject.rank(this.weights);
    this.tree = new Tree(this.weights, this.state);
    /** @type {Uint8Array | null} the functions that the search finds */
    this.marked = null;
    /** @type {Matches | null} */
    this.matches = null;
    /** Whether the graph's free zoom came from stepping to a match. */
    this.isStepping = false;
    /** @type {Row | null} what the footer describes */
    this.pointed = null;
    this.search = element("#search", HTMLInputElement);
    this.flame = new Flame(this.flameHost(), this.tree, "#scroller");
    this.callers = new CallersFlame(
      { ...this.flameHost(), onZoom: (box) => this.focusOn(box.func), onView: () => {} },
      this.tree, "#callers");
    this.table = new FunctionTable({
      label: (row) => this.label(row.func),
      describe: (row) => this.describe(row),
      onPoint: (row) => {
        this.showStatus(row);
        this.flame.outline(row ? row.func : 0);
      },
      onChoose: (row) => this.focusOn(row.func === this.state.focus ? 0 : row.func),
      onSort: (sort) => this.update({ sort }),
    }, this.subject.columns);
    this.listen();
    this.show(() => true);
    this.showStatus(null);
  }

  /** @returns {FlameHost} */
  flameHost() {
    return {
      label: (box) => this.label(box.func),
      mark: (box) => this.subject.mark(box),
      color: (box) => this.subject.color(box),
      describe: (box) => this.describe(box),
      onPoint: (box) => this.showStatus(box),
      onZoom: (box) => this.update({ zoom: Tree.pathTo(box) }),
      onView: (view, gesture) => this.update({ view: this.keptView(view) }, gesture),
    };
  }

  listen() {
    const names = this.subject.abouts[0].measures.map(({ name }) => name);
    onClick("#measure button", (name) => this.update({ measure: names.indexOf(name) }));
    onClick("#width button", (name) => this.update({ mix: Reflect.get(MIXES, name) }));
    onClick("#basis button", (name) => this.update({ totals: name === "by-total" }));
    onClick("#direction button", (way) => this.update({ inverted: way === "inverted", zoom: [] }));
    for (const [name, frames] of Object.entries(FRAMES)) {
      const button = element(`#frames [value=${name}-frames]`, HTMLElement);
      if (!this.subject.frames.includes(frames)) button.remove();
      button.addEventListener("click", () => this.update({ frames, zoom: [] }));
    }
    element("#frames", HTMLElement).hidden = this.subject.frames.length < 2;
    onClick("#table-button", () => this.update({ table: !this.state.table }));
    onClick("#lanes-button", () => this.update({ lanes: !this.state.lanes }));
    onClick("#theme", () => this.update({ theme: isDark() ? "light" : "dark" }));
    onClick("#help-button", () => element("#help", HTMLDialogElement).showModal());
    onClick("#match-previous", () => this.stepToMatch(-1));
    onClick("#match-next", () => this.stepToMatch(1));
    onClick("#copy-name", () => this.copyName());
    this.search.addEventListener("input", () =>
      this.update({ search: this.search.value }, "search"));
    document.addEventListener("keydown", (event) => onPageKey(this, event));
    DARK_SYSTEM.addEventListener("change", () => this.show((...parts) => parts.includes("theme")));
  }

  /** @param {number} func */
  label(func) {
    return func ? this.functions[func].label : "all";
  }

  /** @param {Row} row */
  describe(row) {
    const { label, module } = this.functions[row.func];
    const kind = Reflect.get(SUFFIXES, label.slice(-4));
    const where = [module, typeof kind === "string" && module !== "[kernel]" && kind];
    return [make("span", "name", this.label(row.func)),
            ...(module ? [make("span", "module", where.filter(Boolean).join(" · "))] : []),
            ...this.subject.facts(row).map((fact) => make("span", "", fact))];
  }

  /** @param {Row | null} row null for the graph's cursor */
  showStatus(row) {
    const { cursor } = this.flame;
    this.pointed = row || (cursor.func ? cursor : null);
    const key = this.suffixes.map(([suffix, meaning]) =>
      make("span", "faint", make("code", "", suffix), ` ${meaning}`));
    const hint = "Click a frame to zoom, or a row for its callers and callees. ? lists the keys.";
    element("#status", HTMLElement).replaceChildren(
      ...(this.pointed ? this.describe(this.pointed) : [...key, make("span", "faint hint", hint)]));
    element("#copy-name", HTMLElement).hidden = !this.pointed;
  }

  copyName() {
    if (this.pointed) copyText(this.label(this.pointed.func));
  }

  /** @param {number} focus */
  focusOn(focus) {
    this.update({ focus, zoom: [] });
  }

  /**
   * As the state keeps it: empty if it is just that of the frame that was zoomed to.
   * @param {View} view
   */
  keptView({ start, width }) {
    const { zoomed } = this.flame;
    const moved = Math.abs(width - zoomed.width) + Math.abs(start - zoomed.start) > width * 1e-4;
    return moved ? [start, width].map((part) => Math.round(part * VIEW_UNITS)) : [];
  }

  /** @param {Partial<State>} change @param {Gesture} [gesture] */
  update(change, gesture) {
    const old = this.state;
    const state = (this.state = { ...old, ...change });
    const differs = (/** @type {(keyof State)[]} */ ...names) =>
      names.some((name) => !isSame(old[name], state[name]));
    const reweigh = differs(...FILTER_PARTS);
    const reshape = reweigh || differs("inverted", "focus", "mix");
    if (!change.view && (reshape || change.zoom)) state.view = [];
    else if (!change.view && this.isStepping && this.matches && differs("search"))
      state.view = this.keptView(this.matches.view);
    if (differs("view")) this.isStepping = gesture === "match";
    if (reweigh) {
      this.weights = this.subject.weigh(state);
      this.rows = this.subject.rank(this.weights);
    }
    if (reshape) this.tree = new Tree(this.weights, state);
    this.show(differs);
    this.address.save(state, gesture);
  }

  /** @param {(...names: (keyof State)[]) => boolean} differs whether any of these has changed */
  show(differs) {
    const { state, tree, subject, flame } = this;
    if (differs("theme", "frames")) {
      document.documentElement.classList.toggle(
        "dark", state.theme ? state.theme === "dark" : DARK_SYSTEM.matches);
      element("#legend", HTMLElement).replaceChildren(...subject.legend());
    }
    if (differs("search"))
      this.marked = markFunctions(state.search, this.functions, subject.abouts[0].sources || []);
    const { marked } = this;
    const zoomed = tree.follow(state.zoom);
    const [start, width] = state.view.map((part) => part / VIEW_UNITS);
    const view = width ? { start, width } : { start: zoomed.start, width: zoomed.width };
    if (differs(...FILTER_PARTS, "inverted", "focus", "mix", "search", "zoom") ||
        (differs("view") && !this.isStepping))
      this.matches = marked && new Matches(tree, marked, view);
    this.showControls();
    subject.show(state, zoomed.func);
    if (differs(...FILTER_PARTS, "search", "sort", "totals"))
      this.table.show(marked ? this.rows.filter((row) => marked[row.func]) : this.rows, state.sort);
    this.table.choose(state.focus);
    flame.marked = this.callers.marked = marked;
    this.callers.showFor(tree);
    flame.show(tree, zoomed, view);
    if (differs("search", "frames") && this.matches && this.matches.boxes.length)
      flame.bringIntoView(this.matches.boxes[0]);
    else if (differs(...FILTER_PARTS, "inverted")) this.showCulprit();
    this.showMatches();
    this.showChips();
  }

  /** Scrolls to the frame that names the selected stall, and outlines it. */
  showCulprit() {
    const { state, tree, flame } = this;
    const stack = state.inverted || state.focus ? [] : this.subject.culprit(state);
    const box = tree.follow(stack);
    if (stack.length) flame.bringIntoView(box);
    flame.outline(box.parent ? box.func : 0);
  }

  showControls() {
    const { state, tree, subject } = this;
    const pressed = [subject.abouts[0].measures[state.measure].name,
                     state.inverted ? "inverted" : "down", state.totals ? "by-total" : "by-self",
                     ["after", "both", "before"][state.mix * 2],
                     `${Object.keys(FRAMES)[state.frames]}-frames`];
    for (const button of document.querySelectorAll("button"))
      if (button.value) button.setAttribute("aria-pressed", String(pressed.includes(button.value)));
    element("#table-button", HTMLElement).setAttribute("aria-pressed", String(state.table));
    element("#side", HTMLElement).hidden = !state.table;
    element("#total", HTMLElement).textContent = subject.total();
    const why = state.focus ? "this function is not in the selection" : subject.whyEmpty();
    Object.assign(element("#empty", HTMLElement),
                  { hidden: tree.size(tree.root) > 0, textContent: `Nothing to show: ${why}.` });
  }

  showMatches() {
    const { matches, state } = this;
    const invalid = Boolean(state.search) && !matches;
    let text = invalid ? "not a regular expression" : "";
    if (matches)
      text = `${matches.count(this.flame.cursor)}${matches.view.width < 1 ? " in view" : ""} · ` +
             this.subject.share(matches.share);
    if (matches && !matches.boxes.length && this.findsHiddenFrames())
      text = "only in hidden frames";
    element("#matches", HTMLElement).textContent = text;
    element("#match-steps", HTMLElement).hidden = !matches || !matches.boxes.length;
    this.search.setAttribute("aria-invalid", String(invalid));
    if (this.search.value !== state.search) this.search.value = state.search;
  }

  findsHiddenFrames() {
    const { marked, state } = this;
    const found = this.functions.filter((_, func) => marked && marked[func]);
    return state.frames !== this.subject.frames[0] && found.length > 0 &&
      found.every((func) => !FrameChoices.keeps(state.frames, func));
  }

  showChips() {
    element("#chips", HTMLElement).replaceChildren(...this.narrowings().map(({ text, undo }) => {
      const chip = make("button", "chip", make("span", "", text));
      chip.title = `Undo: ${text}`;
      chip.addEventListener("click", () => {
        this.update(undo);
        this.flame.canvas.focus();
      });
      return chip;
    }));
  }

  /** What narrows the graph, from the outermost, and how to undo each. */
  narrowings() {
    const { state, flame } = this;
    const list = this.subject.narrowings(state);
    const side = state.inverted ? "Callers" : "Callers and callees";
    if (state.focus)
      list.push({ text: `${side} of ${this.label(state.focus)}`, undo: { focus: 0, zoom: [] } });
    if (flame.zoomed.parent)
      list.push({ text: `Zoomed to ${this.label(flame.zoomed.func)}`, undo: { zoom: [] } });
    if (state.view.length)
      list.push({ text: `Showing ${formatPercent(state.view[1], VIEW_UNITS)} of the width`,
                  undo: { view: [] } });
    return list;
  }

  /** Undoes the innermost narrowing. */
  widen() {
    const { state } = this;
    const last = this.narrowings().pop();
    if (state.search && (!last || !(last.undo.zoom || last.undo.view))) this.update({ search: "" });
    else this.update(last ? last.undo : { window: EVERYTHING.range });
  }

  /** @param {number} way -1 or 1 */
  stepToMatch(way) {
    const { flame, matches } = this;
    if (!matches || !matches.boxes.length) return;
    const { boxes } = matches;
    const at = boxes.indexOf(flame.cursor);
    const box = boxes[at < 0 ? 0 : (at + way + boxes.length) % boxes.length];
    flame.canvas.focus();
    this.update({ view: this.keptView(flame.viewFor(box, matches.view)) }, "match");
    flame.bringIntoView(box);
    flame.moveCursor(box);
    this.showMatches();
  }
}

const DARK_SYSTEM = matchMedia("(prefers-color-scheme: dark)");
document.documentElement.classList.toggle("dark", DARK_SYSTEM.matches);
loadData().then((data) => new App(data)).then(
  // When the first picture was on the screen, for tests and benchmarks.
  () => requestAnimationFrame(() => setTimeout(() =>
    (document.body.dataset.ready = String(Math.round(performance.now()))))),
  (error) => (element("#facts", HTMLElement).textContent = `This page cannot be shown: ${error}`));
