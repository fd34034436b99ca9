/* The lines of one function, with their shares of the selection, and their text if there is any. */
/* exported SourceLines, LinesPane */

/** The most text to show around a function's lines, as in page_sources.c. */
const LINES_AROUND = { before: 6, after: 2 };

/**
 * @typedef {object} SourceFile
 * @property {string} path
 * @property {[number, number, number][]} sites each one's number, function and line; by line
 * @property {[number, string][]} text each line's number and text
 * @property {string} note why there is no text, or why it may not be what ran
 *
 * @typedef {object} EntryWeights
 * @property {Float64Array} byEntry
 * @property {(entry: number, func: number) => number} selfOf how much is that function's self time
 */

/** The stacks of lines that analysis/stack_lines.h numbered. */
class SourceLines {
  /** @param {NumberReader} reader @param {About} about */
  constructor(reader, { sources, linePaths }) {
    this.files = sources;
    /** @type {(Func & {func: number})[]} by site; `module` is its place, such as "app.py:12" */
    this.sites = [{ label: "", module: "", kind: 0, func: 0 }];
    for (const { path, sites } of sources)
      for (const [site, func, line] of sites)
        this.sites[site] = { label: "", module: `${baseName(path)}:${line}`, kind: 0, func };
    this.paths = readPaths(reader, this.sites, linePaths);
  }

  /**
   * The place of each frame of a stack, or "".
   * @param {number[]} stack functions, from the root @param {number} linePath
   */
  places(stack, linePath) {
    const sites = this.paths.stackOf(linePath).map((site) => this.sites[site]);
    let next = 0;
    return stack.map((func) =>
      (sites[next] && sites[next].func === func ? sites[next++].module : ""));
  }

  /**
   * By site: its total as `a`; and for those of one function, its self weight as `selfB`.
   * @param {Profile} profile @param {EntryWeights} weights @param {number} func
   */
  weigh(profile, { byEntry, selfOf }, func) {
    const [all, own] = [0, 1].map(() => new Float64Array(this.paths.count));
    profile.linePath.forEach((path, entry) => {
      all[path] += byEntry[entry];
      const self = byEntry[entry] && selfOf(entry, func);
      let at = self ? path : 0;
      while (at && this.sites[this.paths.func[at]].func !== func) at = this.paths.parent[at];
      own[at] += self;
    });
    return sumByFunction(new Weights(this.paths, all, own));
  }
}

class LinesPane {
  /** @param {Profile} profile @param {(value: number) => string} format */
  constructor(profile, format) {
    this.profile = profile;
    this.format = format;
    this.pane = element("#lines", HTMLElement);
    this.list = element("#line-list", HTMLElement);
    /** @type {{func: number, weights: EntryWeights | null}} */
    this.shown = { func: 0, weights: null };
    document.body.classList.toggle("with-text",
                                   profile.lines.files.some(({ text }) => text.length));
    onClick("#copy-function", () => copyText(profile.paths.functions[this.shown.func].label));
  }

  /** @param {number} func 0 for none @param {EntryWeights} weights @param {number} whole */
  show(func, weights, whole) {
    if (func === this.shown.func && weights === this.shown.weights) return;
    const isNew = func !== this.shown.func;
    this.shown = { func, weights };
    const { lines, paths } = this.profile;
    this.pane.hidden = !func;
    if (!func) return;
    element("#lines-name", HTMLElement).textContent = paths.functions[func].label;
    const files = lines.files.filter(({ sites }) => sites.some((site) => site[1] === func));
    element("#lines-file", HTMLElement).textContent = files.length ? baseName(files[0].path) : "";
    const rows = files.length ? lines.weigh(this.profile, weights, func) : [];
    const why = paths.functions[func].kind === KIND.native
      ? " Export with --lines or --source; native code needs debug info." : "";
    this.list.replaceChildren(...(files.length
      ? files.flatMap((file) => this.describeFile(file, func, rows, whole))
      : [make("p", "faint", `No source lines.${why}`)]));
    const hottest = this.list.querySelector(".hottest");
    if (isNew && hottest instanceof HTMLElement)
      this.list.scrollTo(0, hottest.offsetTop - this.list.clientHeight / 2);
  }

  /** @param {SourceFile} file @param {number} func @param {Row[]} rows @param {number} whole */
  describeFile({ path, sites, text, note }, func, rows, whole) {
    const own = sites.filter((site) => site[1] === func);
    const amounts = new Map(own.map(([site, , line]) => [line, rows[site]]));
    const first = own[0][2] - LINES_AROUND.before;
    const last = own[own.length - 1][2] + LINES_AROUND.after;
    const words = new Map(text.filter(([line]) => line >= first && line <= last));
    const most = own.reduce((top, [site]) => Math.max(top, rows[site].a), 0);
    const numbers = [...new Set([...amounts.keys(), ...words.keys()])].sort((a, b) => a - b);
    const cell = (/** @type {number} */ value) => {
      const made = make("span", "number", value ? formatPercent(value, whole) : "");
      made.style.setProperty("--share", `${(100 * value) / most}%`);
      made.title = value ? this.format(value) : "";
      return made;
    };
    const lines = numbers.map((line, index) => {
      const { a, selfB } = amounts.get(line) || { a: 0, selfB: 0 };
      const made = make("div", "line", cell(selfB), cell(a), make("span", "place", String(line)),
                        make("code", "", words.get(line) || ""));
      made.classList.toggle("hottest", a > 0 && a === most);
      made.classList.toggle("apart", words.size > 0 && index > 0 && numbers[index - 1] < line - 1);
      return made;
    });
    const hint = words.size ? "" : "Export with --source for the text.";
    return [make("p", "path", path, make("span", "faint", ` ${note || hint}`)),
            make("div", "line faint", ...["Self", "Total"].map((title) =>
              make("span", "number", title)), make("span", "place", "Line")), ...lines];
  }
}
