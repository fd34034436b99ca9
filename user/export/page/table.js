/* The sortable table of functions. Rows are added as it scrolls. */
/* exported FunctionTable */

const ROWS_AT_ONCE = 100;

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {"number" | "name" | "module"} kind
 * @property {(row: Row) => number | string} key
 * @property {(row: Row, cell: HTMLElement) => void} fill
 *
 * @typedef {object} TableHost
 * @property {(row: Row) => Node[]} describe
 * @property {(row: Row | null) => void} onPoint
 * @property {(row: Row) => void} onChoose
 */

class FunctionTable {
  /** @param {TableHost} host @param {Column[]} columns sorted by the first, to begin with */
  constructor(host, columns) {
    this.host = host;
    this.columns = columns;
    this.pane = element("#functions", HTMLElement);
    this.body = element("tbody", HTMLTableSectionElement);
    /** @type {Row[]} */
    this.rows = [];
    this.chosen = 0;
    this.order = { column: columns[0], way: -1 };
    this.headings = columns.map((column) => {
      const button = make("button", "", column.title);
      button.addEventListener("click", () => this.sortBy(column));
      return make("th", column.kind, button);
    });
    element("thead tr", HTMLElement).append(...this.headings);
    this.pane.addEventListener("scroll", () => {
      if (this.pane.scrollTop + 2 * this.pane.clientHeight > this.pane.scrollHeight) this.extend();
    });
    this.body.addEventListener("pointerleave", () => {
      hideTip();
      host.onPoint(null);
    });
  }

  /** @param {Row[]} rows */
  show(rows) {
    const { column, way } = this.order;
    this.rows = rows.sort((left, right) => {
      const a = column.key(left);
      const b = column.key(right);
      return (Number(a > b) - Number(a < b)) * way || right.a - left.a || left.func - right.func;
    });
    this.headings.forEach((heading, index) => {
      if (this.columns[index] !== column) heading.removeAttribute("aria-sort");
      else heading.setAttribute("aria-sort", way > 0 ? "ascending" : "descending");
    });
    this.body.replaceChildren();
    this.pane.scrollTop = 0;
    this.extend();
  }

  /** @param {Column} column */
  sortBy(column) {
    const usual = column.kind === "number" ? -1 : 1;
    this.order = { column, way: column === this.order.column ? -this.order.way : usual };
    this.show(this.rows);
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
      return cell;
    }));
    line.tabIndex = -1;
    line.addEventListener("click", () => this.host.onChoose(row));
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
