/* Where a time is on the timeline's canvases, and what all of them draw alike. */
/* exported TimeScale, MARGIN */

const MARGIN = 14;

class TimeScale {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.clock = new Clock(timeline);
    this.whole = { from: 0, to: Math.max(1, timeline.duration) };
    /** The times in sight. */
    this.view = this.whole;
    /** The selected buckets. */
    this.range = EVERYTHING.range;
    /** The pixels before the times begin, which hold the names; and the pixels of the times. */
    this.left = 0;
    this.width = 1;
  }

  /** @param {number} pixels the width of the timeline */
  fit(pixels) {
    this.left = parseFloat(styleOf("gutter"));
    this.width = Math.max(2, pixels - this.left - MARGIN);
  }

  /** @param {Span} buckets */
  timesOf({ from, to }) {
    const { step } = this.timeline;
    return { from: Math.min(from * step, this.whole.to), to: Math.min(to * step, this.whole.to) };
  }

  /** @param {Span} times both ends count */
  bucketsOf({ from, to }) {
    const { step, count } = this.timeline;
    const bucket = (/** @type {number} */ time) => clamp(Math.floor(time / step), 0, count - 1);
    return { from: bucket(from), to: bucket(to) + 1 };
  }

  /** @param {number} time one out of sight is at the edge */
  xOf(time) {
    const { from, to } = this.view;
    return this.left + clamp((time - from) / (to - from), 0, 1) * this.width;
  }

  /** @param {number} x */
  timeAt(x) {
    const { from, to } = this.view;
    return from + clamp((x - this.left) / this.width, 0, 1) * (to - from);
  }

  /** @param {number} x @param {number} columns */
  columnAt(x, columns) {
    const at = clamp(Math.floor(((x - this.left) / this.width) * columns), 0, columns - 1);
    const edge = (/** @type {number} */ column) =>
      this.timeAt(this.left + (column / columns) * this.width);
    return { at, span: { from: edge(at), to: edge(at + 1) } };
  }

  /**
   * Stacks a plot's states up from `floor`. A column with more than `most` is shrunk to that. The
   * least running is still a pixel high.
   * @param {CanvasRenderingContext2D} context @param {Plot} plot @param {number} floor
   * @param {number} pixels for each unit of an amount @param {number} most
   * @param {readonly ThreadState[]} states
   */
  drawPlot(context, plot, floor, pixels, most, states = STATES) {
    const columns = plot.running.length;
    const edge = (/** @type {number} */ at) =>
      Math.round((this.left + (at / columns) * this.width) * devicePixelRatio) / devicePixelRatio;
    const sums = plot.running.map((_, at) => states.reduce((sum, each) => sum + plot[each][at], 0));
    const levels = new Float64Array(columns);
    for (const state of /** @type {(keyof Plot)[]} */ ([...states, "incomplete"])) {
      context.fillStyle = styleOf(state);
      if (state === "incomplete") levels.fill(0);
      plot[state].forEach((amount, at) => {
        if (!amount) return;
        const height = amount * pixels * Math.min(1, most / sums[at]);
        const shown = state === "running" ? Math.max(1, height) : height;
        levels[at] += shown;
        context.fillRect(edge(at), floor - levels[at], edge(at + 1) - edge(at), shown);
      });
    }
  }

  /**
   * Veils what is not selected.
   * @param {CanvasRenderingContext2D} context @param {number} height
   */
  drawSelection(context, height) {
    if (!this.range.to) return;
    const { from, to } = this.timesOf(this.range);
    const [start, end] = [from, to].map((time) => Math.round(this.xOf(time)));
    context.save();
    context.globalAlpha = 0.6;
    context.fillStyle = styleOf("page");
    context.fillRect(this.left, 0, start - this.left, height);
    context.fillRect(end, 0, this.left + this.width - end + 1, height);
    context.restore();
    context.fillStyle = styleOf("accent");
    if (from >= this.view.from && from <= this.view.to) context.fillRect(start - 2, 0, 2, height);
    if (to >= this.view.from && to <= this.view.to) context.fillRect(end, 0, 2, height);
  }
}
