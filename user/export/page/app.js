/* Ties the page together: a change of state is worked through to whatever depends on it. */

const MIXES = { before: 1, both: 0.5, after: 0 };

class App {
  /** @param {{measure: number, compared: boolean, reader: NumberReader}} data */
  constructor({ measure, compared, reader }) {
    document.body.classList.toggle("compared", compared);
    /** @type {Subject} */
    this.subject = compared ? new ComparedSubject(reader)
                            : new SingleSubject(new Profile(reader), (news) => this.update(news));
    const { abouts } = this.subject;
    showHeader(abouts, () => this.update({ search: "[incomplete:" }));
    this.functions = this.subject.paths.functions;
    /** @type {State} */
    this.defaults = { ...EVERYTHING, measure, inverted: false, focus: 0,
                      mix: compared ? MIXES.both : 0, search: "", zoom: [], table: true };
    this.state = readState(this.defaults, abouts[0], this.functions.length);
    this.weights = this.subject.weigh(this.state);
    this.rows = rankFunctions(this.weights);
    this.tree = new Tree(this.weights, this.state);
    /** @type {Box[] | null} what the search found, once the reader steps through it */
    this.found = null;
    this.search = element("#search", HTMLInputElement);
    this.flame = new Flame({
      label: (box) => this.label(box.func),
      color: (box) => this.subject.color(box),
      describe: (box) => this.describe(box),
      onPoint: (box) => this.showStatus(box),
      onZoom: (box) => this.update({ zoom: Tree.pathTo(box) }),
    }, this.tree);
    this.table = new FunctionTable({
      describe: (row) => this.describe(row),
      onPoint: (row) => {
        this.showStatus(row);
        this.flame.outline(row ? row.func : 0);
      },
      onChoose: (row) => this.focusOn(row.func === this.state.focus ? 0 : row.func),
    }, this.subject.columns);
    this.listen();
    this.showMatches(true);
    this.show();
    this.showStatus(null);
    this.setDark(isDark());
  }

  listen() {
    /** @type {(selector: string, action: (value: string) => void) => void} */
    const onClick = (selector, action) => document.querySelectorAll(selector).forEach((button) =>
      button.addEventListener("click", () => action(button.getAttribute("value") || "")));
    const names = this.subject.abouts[0].measures.map(({ name }) => name);
    onClick("#measure button", (name) => this.update({ measure: names.indexOf(name) }));
    onClick("#width button", (name) => this.update({ mix: Reflect.get(MIXES, name) }));
    onClick("#direction button", (way) => this.update({ inverted: way === "inverted", zoom: [] }));
    onClick("#table-button", () => this.update({ table: !this.state.table }));
    onClick("#theme", () => this.setDark(!isDark()));
    onClick("#help-button", () => element("#help", HTMLDialogElement).showModal());
    this.search.addEventListener("input", () => this.update({ search: this.search.value }));
    document.addEventListener("keydown", (event) => this.onKey(event));
    window.addEventListener("hashchange", () => location.reload());
    DARK_SYSTEM.addEventListener("change", () => this.setDark(DARK_SYSTEM.matches));
  }

  /** @param {boolean} dark */
  setDark(dark) {
    document.documentElement.classList.toggle("dark", dark);
    element("#legend", HTMLElement).replaceChildren(...this.subject.legend());
    if (this.subject instanceof SingleSubject) this.subject.strip.draw();
    this.flame.draw();
  }

  /** @param {number} func */
  label(func) {
    return func ? this.functions[func].label : "all";
  }

  /** @param {Row} row */
  describe(row) {
    const { module } = this.functions[row.func];
    return [make("span", "name", this.label(row.func)),
            ...(module ? [make("span", "module", module)] : []),
            ...this.subject.facts(row).map((fact) => make("span", "", fact))];
  }

  /** @param {Row | null} row */
  showStatus(row) {
    const hint = "Click a frame to zoom, or a row to see one function. ? lists the keys.";
    element("#status", HTMLElement).replaceChildren(
      ...(row ? this.describe(row) : [make("span", "faint", hint)]));
  }

  /** @param {number} focus */
  focusOn(focus) {
    this.update({ focus, zoom: [] });
  }

  /** @param {Partial<State>} change */
  update(change) {
    const old = this.state;
    const state = (this.state = { ...old, ...change });
    /** @param {(keyof State)[]} names */
    const differs = (...names) =>
      names.some((name) => JSON.stringify(old[name]) !== JSON.stringify(state[name]));
    const reweigh = differs("measure", "container", "process", "thread", "range");
    const reshape = reweigh || differs("inverted", "focus", "mix");
    if (reweigh) {
      this.weights = this.subject.weigh(state);
      this.rows = rankFunctions(this.weights);
    }
    if (reshape) this.tree = new Tree(this.weights, state);
    if (reshape || differs("search")) this.showMatches(reweigh || differs("search"));
    this.show();
    writeState(state, this.defaults);
  }

  /** @param {boolean} withTable */
  showMatches(withTable) {
    const query = this.state.search;
    const test = query ? parseSearch(query) : null;
    const marked = test && Uint8Array.from(this.functions, ({ label }, func) =>
      Number(func > 0 && test(label)));
    const rows = marked ? this.rows.filter((row) => marked[row.func]) : this.rows;
    let text = query && !test ? "not a regular expression" : "";
    if (marked) {
      const share = this.subject.share(this.weights.covering(marked));
      text = `${formatCount(rows.length, "function")} · ${share}`;
    }
    element("#matches", HTMLElement).textContent = text;
    this.search.setAttribute("aria-invalid", String(Boolean(query) && !test));
    if (this.search.value !== query) this.search.value = query;
    this.flame.marked = marked;
    this.found = null;
    if (withTable) this.table.show(rows);
  }

  show() {
    const { state, tree, subject } = this;
    const pressed = [subject.abouts[0].measures[state.measure].name,
                     state.inverted ? "inverted" : "down",
                     ["after", "both", "before"][state.mix * 2]];
    for (const button of document.querySelectorAll("button"))
      if (button.value) button.setAttribute("aria-pressed", String(pressed.includes(button.value)));
    element("#table-button", HTMLElement).setAttribute("aria-pressed", String(state.table));
    element("#functions", HTMLElement).hidden = !state.table;
    element("#total", HTMLElement).textContent = subject.total();
    const why = state.focus ? "this function is not in the selection" : subject.whyEmpty();
    Object.assign(element("#empty", HTMLElement),
                  { hidden: tree.size(tree.root) > 0, textContent: `Nothing to show: ${why}.` });
    this.table.choose(state.focus);
    this.flame.show(tree, tree.follow(state.zoom));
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

  /** What narrows the view, from the outermost, and how to undo each. */
  narrowings() {
    const { state, subject, defaults } = this;
    /** @type {{text: string, undo: Partial<State>}[]} */
    const list = [];
    if (state.range.to && subject instanceof SingleSubject)
      list.push({ text: subject.strip.describe(state.range), undo: { range: defaults.range } });
    if (state.focus)
      list.push({ text: `${state.inverted ? "Callers" : "Callees"} of ${this.label(state.focus)}`,
                  undo: { focus: 0, zoom: [] } });
    if (this.flame.zoomed.parent)
      list.push({ text: `Zoomed to ${this.label(this.flame.zoomed.func)}`, undo: { zoom: [] } });
    return list;
  }

  back() {
    if (this.flame.settle()) return;
    const last = this.narrowings().pop();
    if (this.state.search && (!last || last.undo.range)) this.update({ search: "" });
    else if (last) this.update(last.undo);
  }

  /** @param {number} way -1 or 1 */
  stepToMatch(way) {
    const { flame } = this;
    const found = (this.found = this.found || (flame.marked ? this.tree.find(flame.marked) : []));
    if (!found.length) return;
    const at = found.indexOf(flame.cursor);
    flame.canvas.focus();
    flame.moveCursor(found[at < 0 ? 0 : (at + way + found.length) % found.length]);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { key, target } = event;
    if (event.defaultPrevented || document.querySelector("dialog[open]")) return;
    const command = event.ctrlKey || event.metaKey;
    if (command && key === "f") {
      this.search.select();
    } else if (command || event.altKey || target instanceof HTMLSelectElement) {
      return;
    } else if (target === this.search) {
      if (key === "Enter") this.stepToMatch(1);
      else if (key === "Escape") this.update({ search: "" });
      else return;
      this.flame.canvas.focus();
    } else if (!this.onShortcut(key)) {
      const elsewhere = target !== this.flame.canvas && target !== document.body;
      if ((elsewhere && key === "Enter") || !this.flame.onKey(key)) return;
    }
    event.preventDefault();
  }

  /**
   * Returns whether the key is a shortcut.
   * @param {string} key
   */
  onShortcut(key) {
    const press = (/** @type {string} */ selector) => () => element(selector, HTMLElement).click();
    const group = this.subject instanceof SingleSubject ? "#measure" : "#width";
    const { func } = this.flame.hovered || this.flame.cursor;
    /** @type {Record<string, () => void>} */
    const shortcuts = {
      "/": () => this.search.select(),
      "?": press("#help-button"),
      Escape: () => this.back(),
      c: () => navigator.clipboard && navigator.clipboard.writeText(this.label(func)),
      d: press("#theme"),
      f: () => this.focusOn(func),
      i: press("#direction [aria-pressed=false]"),
      n: () => this.stepToMatch(1),
      N: () => this.stepToMatch(-1),
      t: press("#table-button"),
    };
    if (/^[1-9]$/.test(key) && document.querySelector(`${group} :nth-child(${key})`))
      shortcuts[key] = press(`${group} :nth-child(${key})`);
    if (shortcuts[key]) shortcuts[key]();
    return Boolean(shortcuts[key]);
  }
}

const DARK_SYSTEM = matchMedia("(prefers-color-scheme: dark)");
document.documentElement.classList.toggle("dark", DARK_SYSTEM.matches);
loadData().then((data) => new App(data)).then(
  // When the first picture was on the screen, for tests and benchmarks.
  () => requestAnimationFrame(() => setTimeout(() =>
    (document.body.dataset.ready = String(Math.round(performance.now()))))),
  (error) => (element("#facts", HTMLElement).textContent = `This page cannot be shown: ${error}`));
