/* The time strip: how busy the selected threads were, where samples were lost, and the range. */
/* exported Strip */

const STRIP_MARGIN = 14;
const AXIS_HEIGHT = 18;

/**
 * @typedef {{from: number, to: number}} Span buckets, without `to`; empty for the whole recording
 * @typedef {{running: Float64Array, waiting: Float64Array, incomplete: Float64Array}} Activity
 */

class Strip {
  /**
   * @param {Timeline} timeline
   * @param {(range: Span) => void} onSelect
   * @param {(value: number) => string} format
   */
  constructor(timeline, onSelect, format) {
    this.timeline = timeline;
    this.onSelect = onSelect;
    this.format = format;
    this.canvas = element("#strip", HTMLCanvasElement);
    /** @type {Activity | null} */
    this.activity = null;
    this.range = { from: 0, to: 0 };
    /** @type {{x: number, bucket: number, moved: boolean} | null} the end that stays put */
    this.drag = null;
    this.canvas.addEventListener("pointerdown", (event) => this.onDown(event));
    this.canvas.addEventListener("pointermove", (event) => this.onMove(event));
    this.canvas.addEventListener("pointerup", () => this.onUp());
    this.canvas.addEventListener("pointercancel", () => (this.drag = null));
    this.canvas.addEventListener("pointerleave", hideTip);
    this.canvas.addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  /** @param {number} bucket an edge between buckets */
  timeAt(bucket) {
    return Math.min(bucket * this.timeline.step, this.timeline.duration);
  }

  /** @param {Span} range */
  describe(range) {
    const digits = clamp(Math.ceil(9 - Math.log10(this.timeline.step)), 0, 6);
    const seconds = (/** @type {number} */ bucket) =>
      ((this.timeline.start + this.timeAt(bucket)) / 1e9).toFixed(digits);
    return `${seconds(range.from)} – ${seconds(range.to)} s`;
  }

  /** @param {number} time */
  xOf(time) {
    const width = this.canvas.clientWidth - 2 * STRIP_MARGIN;
    return STRIP_MARGIN + (time / Math.max(1, this.timeline.duration)) * width;
  }

  /** @param {number} x */
  bucketAt(x) {
    const { step, count } = this.timeline;
    return clamp(Math.floor((x - STRIP_MARGIN) / (this.xOf(step) - STRIP_MARGIN)), 0, count - 1);
  }

  /**
   * Means over a few buckets, since one that has room for a single sample is all noise.
   * @param {Float64Array} values
   */
  smooth(values) {
    const { count, step, period } = this.timeline;
    const group = Math.ceil(Math.max((2 * count) / this.canvas.clientWidth,
                                     Math.min((16 * period) / step, count / 60)));
    const means = new Float64Array(count);
    for (let from = 0; from < count; from += group) {
      const sum = values.subarray(from, from + group).reduce((left, right) => left + right);
      const length = Math.max((group * step) / 4, this.timeAt(from + group) - this.timeAt(from));
      means.fill(sum / length, from, from + group);
    }
    return means;
  }

  draw() {
    const { activity, canvas, range } = this;
    if (!activity) return;
    const context = fitCanvas(canvas);
    const floor = canvas.clientHeight - AXIS_HEIGHT;
    const running = this.smooth(activity.running);
    const incomplete = this.smooth(activity.incomplete);
    const heights = this.smooth(activity.waiting).map((waiting, at) => waiting + running[at]);
    const scale = (floor - 9) / (Math.max(...heights) || 1);
    const colors = ["waiting", "busy", "incomplete", "lost"].map(styleOf);
    const edge = (/** @type {number} */ bucket) =>
      Math.round(this.xOf(this.timeAt(bucket)) * devicePixelRatio) / devicePixelRatio;
    context.fillStyle = styleOf("wash");
    context.fillRect(edge(range.from), 0, edge(range.to) - edge(range.from), floor);
    heights.forEach((height, bucket) => {
      const width = edge(bucket + 1) - edge(bucket);
      const levels = [height, running[bucket], incomplete[bucket], 0];
      context.globalAlpha = !range.to || (bucket >= range.from && bucket < range.to) ? 1 : 0.3;
      for (let layer = 0; layer < 3; layer++) {
        context.fillStyle = colors[layer];
        context.fillRect(edge(bucket), floor - levels[layer] * scale, width,
                         (levels[layer] - levels[layer + 1]) * scale);
      }
      context.globalAlpha = 1;
      context.fillStyle = colors[3];
      if (this.timeline.lost[bucket]) context.fillRect(edge(bucket), 1, Math.max(3, width), 5);
    });
    this.drawAxis(context, floor);
    if (!range.to) return;
    context.fillStyle = styleOf("accent");
    for (const bucket of [range.from, range.to]) context.fillRect(edge(bucket) - 1, 0, 2, floor);
  }

  /** @param {CanvasRenderingContext2D} context @param {number} floor */
  drawAxis(context, floor) {
    const { start, duration } = this.timeline;
    const least = Math.max(1000, (duration * 90) / this.canvas.clientWidth);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((times) => times * power >= least) || 10);
    context.font = "11px system-ui, sans-serif";
    context.fillStyle = styleOf("faint");
    for (let time = Math.ceil(start / step) * step; time <= start + duration; time += step) {
      const label = start + duration < 1e9 ? `${time / 1e6} ms` : `${time / 1e9} s`;
      const x = Math.round(this.xOf(time - start));
      if (x + 4 + context.measureText(label).width > this.canvas.clientWidth) break;
      context.fillRect(x, floor, 1, 5);
      context.fillText(label, x + 4, floor + 10);
    }
  }

  /** @param {PointerEvent} event */
  onDown(event) {
    if (event.button) return;
    const { from, to } = this.range;
    const near = (/** @type {number} */ bucket) =>
      to > 0 && Math.abs(this.xOf(this.timeAt(bucket)) - event.offsetX) < 5;
    const bucket = near(from) ? to - 1 : near(to) ? from : this.bucketAt(event.offsetX);
    this.drag = { x: event.offsetX, bucket, moved: false };
    this.canvas.setPointerCapture(event.pointerId);
  }

  /** @param {PointerEvent} event */
  onMove(event) {
    const { drag, activity } = this;
    const bucket = this.bucketAt(event.offsetX);
    if (drag && (drag.moved || Math.abs(event.offsetX - drag.x) >= DRAG_PIXELS)) {
      drag.moved = true;
      this.onSelect({ from: Math.min(drag.bucket, bucket), to: Math.max(drag.bucket, bucket) + 1 });
      showTip(event, [make("b", "", this.describe(this.range))]);
    } else if (activity) {
      const lost = this.timeline.lost[bucket];
      const lines = [
        activity.running[bucket] && `${this.format(activity.running[bucket])} running`,
        activity.waiting[bucket] && `${formatTime(activity.waiting[bucket])} waiting`,
        activity.incomplete[bucket] && `${this.format(activity.incomplete[bucket])} incomplete`,
        lost && `${formatCount(lost, "sample")} lost`,
      ];
      showTip(event, [make("b", "", this.describe({ from: bucket, to: bucket + 1 })),
                      ...lines.flatMap((line) => (line ? [make("span", "", line)] : []))]);
    }
  }

  onUp() {
    if (this.drag && !this.drag.moved) this.onSelect({ from: 0, to: 0 });
    this.drag = null;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const way = Number(event.key === "ArrowRight") - Number(event.key === "ArrowLeft");
    if (!way || event.altKey || event.metaKey) return;
    event.preventDefault();
    const { count } = this.timeline;
    const { from, to } = this.range;
    const step = way * (event.ctrlKey ? 1 : Math.ceil(count / 20));
    if (!to) {
      this.onSelect(way > 0 ? { from: 0, to: step } : { from: count + step, to: count });
    } else if (event.shiftKey) {
      this.onSelect({ from, to: clamp(to + step, from + 1, count) });
    } else {
      const shift = clamp(step, -from, count - to);
      this.onSelect({ from: from + shift, to: to + shift });
    }
  }
}
