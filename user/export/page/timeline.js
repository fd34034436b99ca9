/*
 * The timeline: its bar, and the selecting and zooming that its tracks share. A track is a canvas
 * that draws something over the one TimeScale.
 */
/* exported TimelineView */

const NARROWEST_WINDOW_MS = 20;

/**
 * @typedef {object} Track
 * @property {HTMLCanvasElement} canvas
 * @property {(state: State) => void} show
 * @property {() => void} draw
 * @property {(event: MouseEvent) => Node[]} describe what is under the pointer
 * @property {(event: MouseEvent) => Partial<State>} owner what a drag selects besides its times
 * @property {(event: MouseEvent) => Partial<State>} click
 * @property {(key: string) => Partial<State> | null} [onKey]
 */

class TimelineView {
  /** @param {Activity} activity @param {Update} update */
  constructor(activity, update) {
    const { profile } = activity;
    this.activity = activity;
    this.profile = profile;
    this.update = update;
    this.section = element("#time", HTMLElement);
    this.scale = new TimeScale(profile.about.timeline);
    const calls = findLongCalls(activity);
    this.stalls = calls.filter(({ stall }) => stall);
    /** The place among the stalls of the one that is selected, or -1. */
    this.stall = -1;
    /** @type {LongCall | undefined} the one that was last selected, which need not be a stall */
    this.call = undefined;
    this.frames = FRAMES.all;
    /** @type {Track[]} */
    this.tracks = [new Strip(this.scale, activity)];
    if (activity.processes.length)
      this.tracks.push(new Lanes(this.scale, activity, calls, (call) => this.selectCall(call)));
    /** @type {{x: number, time: number, owner: Partial<State>, moved: boolean} | null} */
    this.drag = null;
    this.tracks.forEach((track) => this.listen(track));
    this.fillBar(activity);
  }

  /** @param {Activity} activity */
  fillBar(activity) {
    const { about } = this.profile;
    const threads = activity.processes.reduce((sum, { children }) => sum + children.length, 0);
    element("#lanes-button", HTMLElement).textContent = formatCount(threads, "thread");
    element("#stalls", HTMLElement).hidden = !this.stalls.length;
    const key = { running: true, runnable: activity.runnable > 0, waiting: activity.time.waiting,
                  incomplete: about.reasons.length, lost: about.timeline.lost.length };
    element("#time-key", HTMLElement).append(...Object.entries(key).flatMap(([state, present]) =>
      (present ? [swatch(`var(--${state})`, state)] : [])));
    onClick("#stall-previous", () => this.stepToStall(-1));
    onClick("#stall-next, #stall-count", () => this.stepToStall(1));
    onClick("#time-in", () => this.zoomIn());
    onClick("#time-out", () => this.zoom(3, 0.5));
    onClick("#time-all", () => this.update({ window: EVERYTHING.range }));
    onClick("#copy-range", () => {
      const { from, to } = this.scale.range;
      const { step } = about.timeline;
      copyText(this.scale.clock.options({ from: from * step, to: Math.min(
        to * step, this.scale.whole.to + Number(!about.ranged)) }));
    });
    new ResizeObserver(() => this.draw()).observe(this.section);
  }

  /** @param {Track} track */
  listen(track) {
    const { canvas } = track;
    canvas.addEventListener("pointerdown", (event) => this.onDown(track, event));
    canvas.addEventListener("pointermove", (event) => this.onMove(track, event));
    canvas.addEventListener("pointerup", (event) => this.endDrag(() => track.click(event)));
    canvas.addEventListener("pointercancel", () => this.endDrag(() => ({})));
    canvas.addEventListener("pointerleave", hideTip);
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.addEventListener("keydown", (event) => this.onKey(track, event));
  }

  /** @param {State} state */
  show(state) {
    const { scale, stalls } = this;
    const { from, to } = state.window;
    scale.range = state.range;
    scale.view = to ? { from: from * 1e6, to: Math.min(to * 1e6, scale.whole.to) } : scale.whole;
    element("#lanes-scroller", HTMLElement).hidden = !state.lanes;
    element("#lanes-button", HTMLElement).setAttribute("aria-expanded", String(state.lanes));
    element("#copy-range", HTMLElement).hidden = !state.range.to;
    element("#time-out", HTMLButtonElement).disabled = !to;
    element("#time-all", HTMLButtonElement).disabled = !to;
    this.frames = state.frames;
    if (!this.isSelected(stalls[this.stall], state))
      this.stall = stalls.findIndex((call) => this.isSelected(call, state));
    const shown = stalls[Math.max(0, this.stall)];
    const length = formatTime(shown ? shown.to - shown.from : 0);
    element("#stall-count", HTMLElement).textContent = this.stall < 0
      ? `${formatCount(stalls.length, "stall")}${stalls.length > 1 ? ", up to" : " of"} ${length}`
      : `Stall ${this.stall + 1} of ${formatCount(stalls.length)}: ${length}`;
    this.tracks.forEach((track) => track.show(state));
    this.draw();
  }

  /** @param {LongCall | undefined} call @param {State} state */
  isSelected(call, { thread, range }) {
    return call && call.lane.thread === thread && isSame(this.scale.bucketsOf(call), range);
  }

  /**
   * The functions that lead to a node, of the frames that are shown.
   * @param {number} node
   */
  shownStack(node) {
    const cut = this.profile.frames.cut(this.frames);
    return cut.paths.stackOf(cut.node ? cut.node[node] : node);
  }

  /**
   * As `Subject` has it. Call after `show`.
   * @param {State} state
   */
  culprit(state) {
    const call = this.isSelected(this.call, state) ? this.call : this.stalls[this.stall];
    return call ? this.shownStack(causeOf(this.activity, call).node) : [];
  }

  draw() {
    this.scale.fit(this.section.clientWidth);
    this.tracks.forEach((track) => track.draw());
  }

  /** @param {Span} buckets */
  describe(buckets) {
    const times = this.scale.timesOf(buckets);
    return `${this.scale.clock.range(times)} (${formatTime(times.to - times.from)})`;
  }

  /**
   * Where the buckets are too coarse to hold the call alone, the graph zooms to its frame.
   * @param {LongCall} call @returns {Partial<State>}
   */
  selectCall(call) {
    const { about } = this.profile;
    this.call = call;
    const isCoarse = 10 * about.timeline.step > call.to - call.from;
    const wall = about.measures.findIndex(({ waits, running }) => waits && running);
    return { ...Lanes.only(call.lane), range: this.scale.bucketsOf(call), focus: 0, zoom: [],
             ...(isCoarse && { inverted: false, zoom: this.shownStack(call.node) }),
             ...(causeOf(this.activity, call).state !== "running" && wall >= 0 &&
                 { measure: wall }) };
  }

  /** @param {number} way 1 for the next shorter stall, -1 for the next longer */
  stepToStall(way) {
    const { stalls, scale } = this;
    if (!stalls.length) return;
    this.stall = this.stall < 0 ? 0 : (this.stall + way + stalls.length) % stalls.length;
    const call = stalls[this.stall];
    const length = Math.min(scale.whole.to, 20 * (call.to - call.from));
    this.update({ ...this.selectCall(call), container: -1,
                  window: this.windowOf((call.from + call.to - length) / 2, length) });
  }

  /** @param {number} from @param {number} length @returns {Span} as the state keeps it */
  windowOf(from, length) {
    const whole = Math.ceil(this.scale.whole.to / 1e6);
    const kept = Math.max(NARROWEST_WINDOW_MS, Math.round(length / 1e6));
    const start = clamp(Math.round(from / 1e6), 0, whole - kept);
    return kept >= whole ? EVERYTHING.range : { from: start, to: start + kept };
  }

  /** @param {number} factor @param {number} anchor from 0 (left) to 1 @param {Gesture} [gesture] */
  zoom(factor, anchor, gesture) {
    const { from, to } = this.scale.view;
    const length = Math.max(NARROWEST_WINDOW_MS * 1e6, (to - from) * factor);
    this.update({ window: this.windowOf(from + (to - from - length) * anchor, length) }, gesture);
  }

  /** To the selection, if that is much smaller than what is in sight. */
  zoomIn() {
    const { view, range } = this.scale;
    const { from, to } = this.scale.timesOf(range);
    const length = 1.2 * (to - from);
    if (range.to && length < 0.9 * (view.to - view.from))
      this.update({ window: this.windowOf((from + to - length) / 2, length) });
    else this.zoom(1 / 3, 0.5);
  }

  /** @param {WheelEvent} event */
  onWheel(event) {
    const { view, left, width } = this.scale;
    const length = view.to - view.from;
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (event.ctrlKey || event.metaKey)
      this.zoom(1.015 ** clamp(event.deltaY, -30, 30), clamp((event.offsetX - left) / width, 0, 1),
                "time");
    else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))
      this.update({ window: this.windowOf(view.from + (sideways / width) * length, length) },
                  "time");
    else return;
    event.preventDefault();
  }

  /**
   * The time of the selection's other edge, if the pointer is on one.
   * @param {number} x
   */
  edgeOpposite(x) {
    const { scale } = this;
    const { from, to } = scale.timesOf(scale.range);
    if (!scale.range.to || x < scale.left - 5) return null;
    if (Math.abs(scale.xOf(from) - x) < 5 && from >= scale.view.from) return to - 1;
    return Math.abs(scale.xOf(to) - x) < 5 && to <= scale.view.to ? from : null;
  }

  /** @param {Track} track @param {PointerEvent} event */
  onDown(track, event) {
    if (event.button) return;
    const x = event.offsetX;
    const edge = this.edgeOpposite(x);
    this.drag = edge === null
      ? { x, time: this.scale.timeAt(x), owner: track.owner(event), moved: false }
      : { x, time: edge, owner: {}, moved: false };
    track.canvas.setPointerCapture(event.pointerId);
  }

  /** @param {Track} track @param {PointerEvent} event */
  onMove(track, event) {
    const { drag, scale } = this;
    const x = event.offsetX;
    if (drag && (drag.moved || Math.abs(x - drag.x) >= DRAG_PIXELS)) {
      drag.moved = true;
      const [from, to] = [drag.time, scale.timeAt(x)].sort((a, b) => a - b);
      this.update({ ...drag.owner, range: scale.bucketsOf({ from, to }) }, "drag");
      showTip(event, [make("b", "", this.describe(scale.range))]);
      return;
    }
    const usual = x < scale.left ? "pointer" : "";
    track.canvas.style.cursor = this.edgeOpposite(x) === null ? usual : "ew-resize";
    showTip(event, track.describe(event));
  }

  /** @param {() => Partial<State>} click what to do if the pointer did not move */
  endDrag(click) {
    const { drag } = this;
    this.drag = null;
    if (drag) this.update(drag.moved ? {} : click());
  }

  /** @param {number} way -1 or 1 @param {KeyboardEvent} event @returns {Span} */
  movedRange(way, event) {
    const { count } = this.scale.timeline;
    const { from, to } = this.scale.range;
    const seen = this.scale.bucketsOf(this.scale.view);
    const step = way * (event.ctrlKey ? 1 : Math.ceil((seen.to - seen.from) / 20));
    if (!to)
      return way > 0 ? { from: seen.from, to: seen.from + step }
                     : { from: seen.to + step, to: seen.to };
    if (event.shiftKey) return { from, to: clamp(to + step, from + 1, count) };
    const shift = clamp(step, -from, count - to);
    return { from: from + shift, to: to + shift };
  }

  /** @param {Track} track @param {KeyboardEvent} event */
  onKey(track, event) {
    const { key } = event;
    const way = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
    if (event.altKey || event.metaKey || (event.ctrlKey && !way)) return;
    const change = way ? { range: this.movedRange(way, event) } : track.onKey && track.onKey(key);
    if (change) this.update(change, "keys");
    else if (key === "+") this.zoomIn();
    else if (key === "-") this.zoom(3, 0.5);
    else return;
    event.preventDefault();
  }
}
