/* The top of the timeline: the axis, how busy the selected threads were, and lost samples. */
/* exported Strip */

const AXIS_HEIGHT = 18;
const TICK_PIXELS = 105;

/** @implements {Track} */
class Strip {
  /** @param {TimeScale} scale @param {Activity} activity */
  constructor(scale, activity) {
    this.scale = scale;
    this.activity = activity;
    this.about = activity.profile.about;
    this.canvas = element("#strip", HTMLCanvasElement);
    this.measure = -1;
    this.series = activity.time;
    /** @type {number[]} */
    this.threads = [];
    this.filterKey = "";
    /** @type {{key: string, plot: Plot} | null} */
    this.cached = null;
  }

  /** @param {State} state */
  show(state) {
    if (state.measure !== this.measure) this.series = this.activity.seriesOf(state.measure);
    this.measure = state.measure;
    const key = [state.measure, state.container, state.process, state.thread].join();
    if (key !== this.filterKey)
      this.threads = this.activity.profile.wantedThreads(state)
        .flatMap((wanted, thread) => (wanted ? [thread] : []));
    this.filterKey = key;
  }

  /** Its columns are wide enough for several samples, since a single one is all noise. */
  plot() {
    const { view, width } = this.scale;
    const columns = Math.ceil(clamp((view.to - view.from) / (16 * this.activity.period),
                                    Math.min(60, width / 2), width / 2));
    const key = [this.filterKey, view.from, view.to, columns].join();
    if (!this.cached || this.cached.key !== key)
      this.cached = { key, plot: this.activity.plot(this.threads, this.series, view, columns) };
    return this.cached.plot;
  }

  draw() {
    const { canvas, scale } = this;
    const context = fitCanvas(canvas);
    const plot = this.plot();
    const height = canvas.clientHeight - AXIS_HEIGHT;
    const peak = Math.max(...plot.running.map((running, at) =>
      running + plot.runnable[at] + plot.waiting[at]));
    context.translate(0, AXIS_HEIGHT);
    scale.drawPlot(context, plot, height, (height - 4) / (peak || 1), peak);
    context.fillStyle = styleOf("lost");
    for (const [bucket] of this.about.timeline.lost) {
      const { from, to } = scale.timesOf({ from: bucket, to: bucket + 1 });
      if (overlap(scale.view, from, to))
        context.fillRect(scale.xOf(from), 0, Math.max(3, scale.xOf(to) - scale.xOf(from)), 5);
    }
    scale.drawSelection(context, height);
    context.font = `11px ${styleOf("sans")}`;
    context.fillStyle = styleOf("faint");
    const title = measureTitle(this.about.measures[this.measure].name);
    context.fillText(title, MARGIN, height / 2, scale.left - MARGIN - 4);
    context.translate(0, -AXIS_HEIGHT);
    context.fillText(scale.clock.zone(), MARGIN, 9, scale.left - MARGIN - 4);
    for (const { time, label } of scale.clock.ticks(scale.view, scale.width / TICK_PIXELS)) {
      const x = Math.round(scale.xOf(time));
      context.fillRect(x, 4, 1, AXIS_HEIGHT - 4);
      if (x + 4 + context.measureText(label).width < canvas.clientWidth)
        context.fillText(label, x + 4, 9);
    }
  }

  /** @param {MouseEvent} event */
  describe(event) {
    const { scale } = this;
    if (event.offsetX < scale.left) return [];
    const plot = this.plot();
    const { at, span } = scale.columnAt(event.offsetX, plot.running.length);
    const near = scale.bucketsOf({ from: scale.timeAt(event.offsetX - 3), to: span.to });
    const lost = this.about.timeline.lost.reduce((sum, [bucket, count]) =>
      sum + (bucket >= near.from && bucket < near.to ? count : 0), 0);
    const measure = this.about.measures[this.measure];
    const lines = [.../** @type {(keyof Plot)[]} */ ([...STATES, "incomplete"])
      .filter((state) => plot[state][at])
      .map((state) => swatch(styleOf(state), `${formatValue(measure, plot[state][at])} ${state}`)),
    ...(lost ? [swatch(styleOf("lost"), `${formatCount(lost, "sample")} lost`)] : [])];
    return [make("b", "", scale.clock.range(span)), ...lines];
  }

  owner() {
    return {};
  }

  click() {
    return { range: EVERYTHING.range };
  }
}
