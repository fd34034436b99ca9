/* The sortable table of functions. Rows are added as it scrolls. */
/* exported FunctionTable */

const ROWS_AT_ONCE = 100;

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {"number" | "verdict" | "name" | "module"} kind
 * @property {(row: Row) => number | string} key
 * @property {(row: Row, cell: HTMLElement) => void} fill
 *
 * @typedef {object} TableHost
 * @property {(row: Row) => string} label
 * @property {(row: Row) => Node[]} describe
 * @property {(row: Row | null) => void} onPoint
 * @property {(row: Row) => void} onChoose
 * @property {(sort: number) => void} onSort as the state keeps it
 */

class FunctionTable {
  /** @param {TableHost} host @param {Column[]} columns */
  constructor(host, columns) {
    this.host = host;
    this.columns = columns;
    this.pane = element("#functions", HTMLElement);
    this.body = element("tbody", HTMLTableSectionElement);
    /** @type {Row[]} */
    this.rows = [];
    this.chosen = 0;
    this.sort = 0;
    this.headings = columns.map((column, index) => {
      const button = make("button", "", column.title);
      button.addEventListener("click", () =>
        host.onSort(2 * index + Number(this.sort === 2 * index)));
      return make("th", column.kind, button);
    });
    document.addEventListener("copy", (event) => this.onCopy(event));
    element("thead tr", HTMLElement).append(...this.headings);
    this.pane.addEventListener("scroll", () => {
      if (this.pane.scrollTop + 2 * this.pane.clientHeight > this.pane.scrollHeight) this.extend();
    });
    this.body.addEventListener("pointerleave", () => {
      hideTip();
      host.onPoint(null);
    });
  }

  /** @param {Row[]} rows @param {number} sort */
  show(rows, sort) {
    const column = this.columns[sort >> 1];
    const way = (["name", "module"].includes(column.kind) ? 1 : -1) * (sort & 1 ? -1 : 1);
    const interest = (/** @type {Row} */ row) => row.interest || row.a;
    this.sort = sort;
    this.rows = rows.map((row) => ({ row, key: column.key(row) }))
      .sort((x, y) => (Number(x.key > y.key) - Number(x.key < y.key)) * way ||
                      interest(y.row) - interest(x.row) || x.row.func - y.row.func)
      .map(({ row }) => row);
    this.headings.forEach((heading, index) => {
      if (this.columns[index] !== column) heading.removeAttribute("aria-sort");
      else heading.setAttribute("aria-sort", way > 0 ? "ascending" : "descending");
    });
    this.body.replaceChildren();
    this.pane.scrollTop = 0;
    this.extend();
  }

  /**
   * A name is in parts, between which the browser would put line breaks. With nothing selected,
   * the row that has the focus gives its name.
   * @param {ClipboardEvent} event
   */
  onCopy(event) {
    const selection = getSelection();
    const focused = document.activeElement;
    if (!selection || !event.clipboardData || focused instanceof HTMLTextAreaElement) return;
    let text = "";
    if (!selection.isCollapsed && this.body.contains(selection.anchorNode)) {
      const part = selection.getRangeAt(0).cloneContents();
      const cells = (/** @type {ParentNode} */ line) =>
        [...line.querySelectorAll("td")].map((cell) => cell.textContent).join("\t").trim();
      text = [...part.querySelectorAll("tr")].map(cells).join("\n").trim() || cells(part) ||
             part.textContent || "";
    } else if (selection.isCollapsed && focused instanceof HTMLTableRowElement) {
      text = this.host.label(this.rows[focused.sectionRowIndex]);
    }
    if (!text) return;
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }

  /** @param {MouseEvent} event @param {Row} row */
  onClick({ target, detail }, row) {
    const selection = getSelection();
    const name = target instanceof Element && target.closest("td.name");
    if (target instanceof HTMLButtonElement) copyText(this.host.label(row));
    else if (detail > 2 && name && selection) selection.selectAllChildren(name);
    else if (!detail || (detail === 1 && (!selection || selection.isCollapsed)))
      this.host.onChoose(row);
  }

  /** @param {number} func */
  choose(func) {
    this.chosen = func;
    [...this.body.rows].forEach((line, index) =>
      line.setAttribute("aria-current", String(this.rows[index].func === func)));
  }

  extend() {
    const shown = this.body.rows.length;
    this.body.append(...this.rows.slice(shown, shown + ROWS_AT_ONCE).map((row) => this.line(row)));
    if (!shown && this.rows.length) this.body.rows[0].tabIndex = 0;
    this.choose(this.chosen);
  }

  /** @param {Row} row */
  line(row) {
    const line = make("tr", "", ...this.columns.map((column) => {
      const cell = make("td", column.kind);
      column.fill(row, cell);
      if (column.kind === "name")
        cell.append(Object.assign(make("button", "copy"),
                                  { title: "Copy the name", tabIndex: -1 }));
      return cell;
    }));
    line.tabIndex = -1;
    line.addEventListener("click", (event) => this.onClick(event, row));
    line.addEventListener("focus", () => this.host.onPoint(row));
    line.addEventListener("pointerenter", () => this.host.onPoint(row));
    line.addEventListener("pointermove", (event) => showTip(event, this.host.describe(row)));
    line.addEventListener("keydown", (event) => this.onKey(event, line));
    return line;
  }

  /** @param {KeyboardEvent} event @param {HTMLTableRowElement} line */
  onKey(event, line) {
    /** @type {Record<string, number | undefined>} */
    const steps = { ArrowUp: -1, ArrowDown: 1, PageUp: -20, PageDown: 20, Home: -Infinity,
                    Enter: 0 };
    const step = steps[event.key];
    if (step === undefined) return;
    event.preventDefault();
    if (!step) line.click();
    const index = line.sectionRowIndex + step;
    if (index >= this.body.rows.length) this.extend();
    const next = this.body.rows[clamp(index, 0, this.body.rows.length - 1)];
    line.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
  }
}
