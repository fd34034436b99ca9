/* The timeline's rows: one for each process and thread. Only those in sight are drawn. */
/* exported Lanes */

const LANE_HEIGHT = 22;
/** A process with more threads starts folded, unless it is the only one. */
const MOST_UNFOLDED = 12;
const FOLD_WIDTH = 14;
const NARROWEST_STALL = 4;
/** A stall gets only a tick if it is shorter than this, and than this share of the longest. */
const MINOR_STALL = { length: 80e6, share: 0.5 };
const MOST_LABELS = 20;
const MOST_PLOTS = 300;
const FRAMES_IN_TIP = 14;
const KERNEL_FRAMES_IN_TIP = 3;

/** @implements {Track} */
class Lanes {
  /**
   * @param {TimeScale} scale @param {Activity} activity @param {LongCall[]} calls
   * @param {(call: LongCall) => Partial<State>} select
   */
  constructor(scale, activity, calls, select) {
    this.scale = scale;
    this.activity = activity;
    this.profile = activity.profile;
    this.select = select;
    this.canvas = element("#lanes", HTMLCanvasElement);
    this.scroller = element("#lanes-scroller", HTMLElement);
    const { processes } = activity;
    this.folded = new Set(processes.filter(({ children }) =>
      processes.length > 1 && children.length > MOST_UNFOLDED));
    /** @type {Map<Lane, LongCall[]>} the longest first; a process has its threads' stalls */
    this.calls = new Map(processes.flatMap((group) => [group, ...group.children])
      .map((lane) => [lane, []]));
    this.groups = new Map(processes.map((group) => [group.process, group]));
    for (const call of calls) {
      const group = this.groups.get(call.lane.process);
      this.callsOf(call.lane).push(call);
      if (group && call.stall) this.callsOf(group).push(call);
    }
    const longest = calls.find(({ stall }) => stall) || { from: 0, to: 0 };
    this.leastMajor = Math.min(MINOR_STALL.length, MINOR_STALL.share * (longest.to - longest.from));
    /** @type {Lane[]} */
    this.rows = [];
    /** @type {boolean[]} by thread */
    this.wanted = [];
    this.filter = EVERYTHING;
    /** @type {Map<Lane, Plot>} */
    this.plots = new Map();
    this.plotKey = "";
    this.scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.scroller);
  }

  /** @param {Lane} lane */
  callsOf(lane) {
    return this.calls.get(lane) || [];
  }

  /** @param {State} state */
  show(state) {
    const { container, process, thread } = this.filter;
    if (this.wanted.length && container === state.container && process === state.process &&
        thread === state.thread) return;
    this.filter = state;
    this.wanted = this.profile.wantedThreads(state);
    const chosen = this.profile.about.threads[state.thread];
    const group = chosen && this.groups.get(this.profile.about.processes[chosen.process].first);
    if (group) this.folded.delete(group);
    this.listRows();
    const y = this.rows.findIndex((lane) => this.isChosen(lane)) * LANE_HEIGHT;
    const { scrollTop, clientHeight } = this.scroller;
    if (y >= 0) this.scroller.scrollTop = clamp(scrollTop, y + LANE_HEIGHT - clientHeight, y);
  }

  /** A process with one thread is that thread's row alone. */
  listRows() {
    const here = this.profile.wantedThreads({ ...EVERYTHING, container: this.filter.container });
    const isHere = (/** @type {Lane} */ lane) => lane.threads.some((thread) => here[thread]);
    this.rows = this.activity.processes.filter(isHere).flatMap((group) => {
      if (group.children.length === 1) return group.children;
      return this.folded.has(group) ? [group] : [group, ...group.children.filter(isHere)];
    });
    element("#lanes-sheet", HTMLElement).style.height = `${this.rows.length * LANE_HEIGHT}px`;
  }

  /** @param {Lane} lane */
  isAlone(lane) {
    const group = this.groups.get(lane.process);
    return lane.thread >= 0 && Boolean(group && group.children.length === 1);
  }

  /** @param {Lane} lane */
  isChosen(lane) {
    const { process, thread } = this.filter;
    if (thread >= 0) return lane.thread === this.profile.latestThread[thread];
    return lane.process === process && (lane.thread < 0 || this.isAlone(lane));
  }

  /** @param {Lane} lane */
  plot(lane) {
    const { view, width } = this.scale;
    const key = [view.from, view.to, width].join();
    if (key !== this.plotKey || this.plots.size > MOST_PLOTS) this.plots.clear();
    this.plotKey = key;
    const plot = this.plots.get(lane) ||
      this.activity.plot(lane.threads, this.activity.time, view, Math.ceil(width / 2));
    this.plots.set(lane, plot);
    return plot;
  }

  /**
   * What fills a row's height: a thread's whole time, or the most that a process had at once.
   * @param {Lane} lane @param {Plot} plot
   */
  capacity(lane, plot) {
    const { view } = this.scale;
    const column = (view.to - view.from) / plot.running.length;
    return lane.thread >= 0 ? column : Math.max(column, ...plot.running);
  }

  draw() {
    const { canvas, scroller, scale } = this;
    if (!scroller.clientHeight) return;
    canvas.style.height = `${Math.min(scroller.clientHeight, this.rows.length * LANE_HEIGHT)}px`;
    const context = fitCanvas(canvas);
    const first = Math.floor(scroller.scrollTop / LANE_HEIGHT);
    const end = Math.ceil((scroller.scrollTop + scroller.clientHeight) / LANE_HEIGHT);
    this.rows.slice(first, end).forEach((lane, index) => {
      context.save();
      context.translate(0, Math.round((first + index) * LANE_HEIGHT - scroller.scrollTop));
      context.globalAlpha = lane.threads.some((thread) => this.wanted[thread]) ? 1 : 0.55;
      this.drawName(context, lane);
      const plot = this.plot(lane);
      const capacity = this.capacity(lane, plot);
      scale.drawPlot(context, plot, LANE_HEIGHT - 1, (LANE_HEIGHT - 3) / capacity, capacity,
                     lane.thread >= 0 ? STATES : ["running"]);
      context.restore();
    });
    scale.drawSelection(context, canvas.clientHeight);
    this.rows.slice(first, end).forEach((lane, index) => {
      context.save();
      context.translate(0, Math.round((first + index) * LANE_HEIGHT - scroller.scrollTop));
      this.drawCalls(context, lane);
      context.restore();
    });
  }

  /** @param {CanvasRenderingContext2D} context @param {Lane} lane */
  drawName(context, lane) {
    const { left } = this.scale;
    const isGroup = lane.thread < 0;
    const isTop = isGroup || this.isAlone(lane);
    const middle = LANE_HEIGHT / 2 + 0.5;
    context.fillStyle = styleOf("line");
    if (isTop) context.fillRect(0, 0, this.canvas.clientWidth, 1);
    context.fillStyle = styleOf("wash");
    if (this.isChosen(lane)) context.fillRect(0, 0, left - 2, LANE_HEIGHT);
    context.font = `11px ${styleOf("sans")}`;
    context.fillStyle = styleOf("faint");
    if (isGroup) context.fillText(this.folded.has(lane) ? "▸" : "▾", MARGIN - 9, middle);
    const id = left > 150 && lane.id ? String(lane.id) : "";
    const right = left - 8 - context.measureText(id).width;
    context.fillText(id, right, middle);
    context.font = `${isTop ? 600 : 400} 11px ${styleOf("sans")}`;
    context.fillStyle = styleOf(this.isChosen(lane) ? "accent" : "text");
    const x = MARGIN + (isTop ? 0 : 9);
    const count = isGroup ? ` ×${lane.children.length}` : "";
    const room = right - x - 4 - context.measureText(count).width;
    const { name } = this.profile.about.processes[lane.process];
    const text = !id && !isTop && lane.name === name ? String(lane.id)
                                                     : this.profile.nameOf(lane) || "unnamed";
    context.fillText(fitText(context, text, room) + count, x, middle);
  }

  /**
   * The calls that a row shows, and where.
   * @param {Lane} lane
   */
  placeCalls(lane) {
    const { scale } = this;
    if (lane.thread < 0 && !this.folded.has(lane)) return [];
    return this.callsOf(lane).filter(({ from, to }) => overlap(scale.view, from, to))
      .map((call) => ({ call, x: scale.xOf(call.from), width: Math.max(
        NARROWEST_STALL, scale.xOf(call.to) - scale.xOf(call.from)) }))
      .filter(({ call, width }) => call.stall || width > 70);
  }

  /**
   * A stall gets a frame, and a label where one fits. Any other long call gets only its name.
   * @param {CanvasRenderingContext2D} context @param {Lane} lane
   */
  drawCalls(context, lane) {
    const { scale } = this;
    const placed = this.placeCalls(lane);
    const stalls = placed.filter(({ call }) => call.stall);
    const [red, page, ink] = ["stall", "page", "text"].map(styleOf);
    const length = (/** @type {{call: LongCall}} */ { call }) => call.to - call.from;
    const major = stalls.filter((stall) => length(stall) >= this.leastMajor);
    context.strokeStyle = context.fillStyle = red;
    context.lineWidth = 2;
    context.globalAlpha = 0.5;
    for (const { x, width } of stalls.slice(major.length)) context.fillRect(x, 1, width - 1, 3);
    context.globalAlpha = 1;
    for (const { x, width } of major) context.strokeRect(x + 1, 1, width - 2, LANE_HEIGHT - 2);
    /** @type {Span[]} in pixels */
    const taken = [];
    const others = placed.filter(({ call }) => !call.stall);
    for (const { call, x, width } of [...major.slice(0, MOST_LABELS), ...others]) {
      context.font = `${call.stall ? 600 : 400} 11px ${styleOf("sans")}`;
      const obstacles = [...taken, ...major.filter((other) => other.call !== call &&
        (length(other) > length({ call }) || other.width > 2 * NARROWEST_STALL))
        .map((other) => ({ from: other.x, to: other.x + other.width }))];
      const label = this.wordings(context, call, width).flatMap((text) => {
        const size = context.measureText(text).width + 8;
        return (size + 6 <= width ? [x + 3] : [x + width + 1, x - size - 1])
          .map((left) => ({ text, size, left }));
      }).find(({ left, size }) => left >= scale.left && left + size <= scale.left + scale.width &&
        !obstacles.some((span) => overlap(span, left, left + size)));
      if (!label) continue;
      const { text, size, left } = label;
      taken.push({ from: left, to: left + size });
      context.fillStyle = page;
      context.globalAlpha = call.stall ? 0.92 : 0.6;
      context.fillRect(left, 4, size, LANE_HEIGHT - 8);
      if (!call.stall) context.fillRect(x, 1, 1, LANE_HEIGHT - 1);
      context.globalAlpha = 1;
      context.fillStyle = call.stall ? red : ink;
      context.fillText(text, left + 4, LANE_HEIGHT / 2 + 0.5);
    }
  }

  /**
   * What a call's label could say, from the longest.
   * @param {CanvasRenderingContext2D} context @param {LongCall} call @param {number} width
   */
  wordings(context, call, width) {
    const name = callName(this.activity, call, 32);
    if (!call.stall) return [fitText(context, name, width - 14)];
    const time = formatTime(call.to - call.from);
    const short = callName(this.activity, call, 16).replace(/^waiting .*in |_\[.\]$/g, "");
    return [`${time} · ${name}`, `${time} · ${short}`, short, time];
  }

  /** @param {MouseEvent} event */
  locate({ offsetX, offsetY }) {
    const y = offsetY + this.scroller.scrollTop;
    const lane = this.rows[clamp(Math.floor(y / LANE_HEIGHT), 0, this.rows.length - 1)];
    const hits = this.placeCalls(lane).filter(({ x, width }) =>
      offsetX >= Math.max(x - 2, this.scale.left) && offsetX <= x + width + 2);
    const hit = hits.find(({ call }) => call.stall) || hits[0];
    return { lane, call: hit && hit.call, level: 1 - (y % LANE_HEIGHT) / LANE_HEIGHT };
  }

  /**
   * The innermost frames, from the outermost of them, as the graph has them.
   * @param {number} node @param {number} linePath
   */
  describeStack(node, linePath) {
    const { paths, lines } = this.profile;
    const stack = paths.stackOf(node);
    const places = lines.places(stack, linePath);
    const frames = stack.map((func, depth) => ({ ...paths.functions[func], place: places[depth] }));
    const kernel = frames.findIndex(({ kind }) => kind === KIND.kernel);
    const cut = kernel > 0 ? frames.splice(kernel + KERNEL_FRAMES_IN_TIP).length : 0;
    const isLogical = (/** @type {Func} */ { kind }) => kind >= KIND.async;
    const last = frames.map(isLogical).lastIndexOf(true);
    const shown = frames.filter((frame, depth) => depth > last || isLogical(frame));
    const more = (/** @type {number} */ count, /** @type {string} */ where) =>
      (count > 0 ? [make("span", "faint", `${formatCount(count, "more frame")} ${where}`)] : []);
    const hidden = frames.length - Math.min(shown.length, FRAMES_IN_TIP);
    return make("div", "stack", ...more(hidden, "above"),
                ...shown.slice(-FRAMES_IN_TIP).map(({ label, module, place }) =>
                  make("div", "", make("span", "", label), make("span", "faint", place || module))),
                ...more(cut, "in the kernel"));
  }

  /** @param {MouseEvent} event */
  describe(event) {
    const { lane, call, level } = this.locate(event);
    const { scale, profile } = this;
    const who = make("span", "faint", `${lane.thread < 0 ? "Process" : "Thread"} ` +
                                      `${profile.nameOf(lane)} (${lane.id})`);
    const command = profile.about.processes[lane.process].arguments;
    if (event.offsetX < scale.left)
      return [who, ...(command ? [make("code", "command", command)] : []),
              swatch(styleOf("running"), `${formatTime(lane.running)} running`),
              ...(lane.waiting ? [swatch(styleOf("waiting"), `${formatTime(lane.waiting)} waiting`)]
                               : [])];
    const plot = this.plot(lane);
    const { at, span } = scale.columnAt(event.offsetX, plot.running.length);
    const lines = [make("b", "", scale.clock.text(scale.timeAt(event.offsetX))), who];
    if (call) {
      const text = `${call.stall ? "Stall" : "Long call"} of ${formatTime(call.to - call.from)}: ` +
                   callName(this.activity, call, 200);
      lines.push(make("b", call.stall ? "stalled" : "", text));
      if (!call.node) return [...lines, make("span", "", "Record with --off-cpu to see why.")];
      if (call.seen < THROUGHOUT * (call.to - call.from))
        lines.push(make("span", "", `Samples account for ${formatTime(call.seen)} of it.`));
      // The column would have other stacks too.
      if (call.to - call.from < 3 * Math.max(profile.about.timeline.step, span.to - span.from))
        return [...lines, this.describeStack(call.node, 0)];
    }
    const present = STATES.filter((each) => plot[each][at]);
    const filled = level * this.capacity(lane, plot);
    let top = 0;
    const state = present.find((each) => (top += plot[each][at]) >= filled) || present.pop();
    const stacks = state ? [...this.activity.stacksIn(lane.threads, span)[state]] : [];
    if (!state || !stacks.length) return [...lines, make("span", "", "No samples")];
    const [entry] = stacks.reduce((best, other) => (other[1] > best[1] ? other : best));
    const which = stacks.length > 1 ? `; the heaviest of ${formatCount(stacks.length)} stacks` : "";
    return [...lines, swatch(styleOf(state), measureTitle(state) + which),
            this.describeStack(profile.node[entry], profile.linePath[entry])];
  }

  /** @param {Lane} lane @returns {Partial<State>} */
  static only({ process, thread }) {
    return thread < 0 ? { process, thread } : { process: -1, thread };
  }

  /** @param {MouseEvent} event */
  owner(event) {
    return this.rows.length > 1 ? Lanes.only(this.locate(event).lane) : {};
  }

  /** @param {MouseEvent} event */
  click(event) {
    const { lane, call } = this.locate(event);
    if (call) return this.select(call);
    if (lane.thread < 0 && event.offsetX < MARGIN + FOLD_WIDTH) {
      this.fold(lane);
      return {};
    }
    return this.isChosen(lane) ? { process: -1, thread: -1 } : Lanes.only(lane);
  }

  /** @param {Lane} group */
  fold(group) {
    if (!this.folded.delete(group)) this.folded.add(group);
    this.listRows();
    this.draw();
  }

  /** @param {string} key @returns {Partial<State> | null} null if the key means nothing here */
  onKey(key) {
    const at = this.rows.findIndex((lane) => this.isChosen(lane));
    if (key === "Enter" && at >= 0 && this.rows[at].thread < 0) {
      this.fold(this.rows[at]);
      return {};
    }
    const way = Number(key === "ArrowDown") - Number(key === "ArrowUp");
    if (!way) return null;
    const next = this.rows[Math.min(at + way, this.rows.length - 1)];
    return next ? Lanes.only(next) : { process: -1, thread: -1 };
  }
}
