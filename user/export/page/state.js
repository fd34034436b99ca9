/* What the reader has chosen. It is kept in the address, so that Back, a reload and a link work. */
/* exported Address, VIEW_UNITS */

/** The address has whole numbers, so a part of the graph's width is in these. */
const VIEW_UNITS = 1e13;
/** How long a gesture must rest before the address follows it, and before it counts as finished. */
const SETTLE_MS = 200;
const FINISH_MS = 1000;
/** How things are shown, and not which: these are no steps, and Back leaves them as they are. */
const PREFERENCES = /** @type {const} */ (["table", "lanes", "sort", "totals", "theme"]);

/**
 * @typedef {object} Choices
 * @property {Span} window the milliseconds that the timeline shows; empty for all
 * @property {boolean} inverted
 * @property {number} focus
 * @property {number} mix
 * @property {string} search
 * @property {number[]} zoom the functions that lead to the frame
 * @property {number[]} view after free zooming: its start and its width, in VIEW_UNITS
 * @property {boolean} table
 * @property {boolean} lanes
 * @property {number} sort twice the column, plus 1 for the order that is not its usual one
 * @property {boolean} totals whether a comparison's table has totals, and not self time
 * @property {string} theme "light", "dark", or "" for the system's
 *
 * @typedef {Filter & Choices} State
 * @typedef {"drag" | "search" | "match" | "magnify" | "time" | "keys"} Gesture changes of one kind
 *   in a row are one step. A drag is saved only by the first change that is not one.
 * @typedef {(change: Partial<State>, gesture?: Gesture) => void} Update
 */

class Address {
  /**
   * @param {State} defaults @param {Subject} subject
   * @param {(state: Partial<State>) => void} onTravel the reader went back or forward
   */
  constructor(defaults, subject, onTravel) {
    this.defaults = defaults;
    this.subject = subject;
    /** The latest state that was given to save, apart from a drag's. */
    this.state = this.read();
    this.gesture = "";
    this.savedAt = 0;
    this.timer = 0;
    this.write("replaceState");
    window.addEventListener("popstate", (event) => {
      clearTimeout(this.timer);
      this.gesture = "";
      const preferences = event.state ? PREFERENCES.map((name) => [name, this.state[name]]) : [];
      this.state = { ...this.read(), ...Object.fromEntries(preferences) };
      this.write("replaceState");
      onTravel(this.state);
    });
  }

  /**
   * The address is anyone's to edit, so whatever does not fit the profile is left at its default.
   * @returns {State}
   */
  read() {
    const { defaults, subject } = this;
    const [about] = subject.abouts;
    const saved = new URLSearchParams(location.hash.slice(1));
    const numbers = (/** @type {string} */ name) =>
      (saved.get(name) || "").split("-").filter((word) => /^\d+$/.test(word)).map(Number);
    /** @type {(name: string, limit: number, otherwise: number) => number} */
    const below = (name, limit, otherwise) =>
      (numbers(name)[0] < limit ? numbers(name)[0] : otherwise);
    const span = (/** @type {string} */ name, /** @type {number} */ limit) => {
      const [from, to] = numbers(name);
      return from < to && to <= limit ? { from, to } : EVERYTHING.range;
    };
    const [start, width] = numbers("view");
    return {
      measure: below("measure", about.measures.length, defaults.measure),
      container: below("container", about.containers.length, -1),
      process: below("process", about.processes.length, -1),
      thread: below("thread", about.threads.length, -1),
      frames: subject.frames.find((each) => each === numbers("frames")[0]) ?? defaults.frames,
      range: span("range", about.timeline.count),
      window: span("window", Math.ceil(about.timeline.duration / 1e6)),
      inverted: below("inverted", 2, 0) === 1,
      focus: below("focus", subject.paths.functions.length, 0),
      mix: defaults.mix && below("mix", 3, 1) / 2,
      search: saved.get("search") || "",
      zoom: numbers("zoom"),
      view: width > 0 && start < VIEW_UNITS && width <= VIEW_UNITS ? [start, width] : [],
      table: below("table", 2, 1) === 1,
      lanes: below("lanes", 2, 1) === 1,
      sort: below("sort", 2 * subject.columns.length, defaults.sort),
      totals: below("totals", 2, 0) === 1,
      theme: ["light", "dark"].find((theme) => theme === saved.get("theme")) || "",
    };
  }

  /** @param {State} state @returns {[string, string][]} */
  static flatten(state) {
    const text = (/** @type {Span} */ { from, to }) => `${from}-${to}`;
    return Object.entries({
      ...state, range: text(state.range), window: text(state.window), zoom: state.zoom.join("-"),
      view: state.view.join("-"), mix: state.mix * 2,
    }).map(([name, value]) => [name, String(typeof value === "boolean" ? Number(value) : value)]);
  }

  /** @param {"pushState" | "replaceState"} how */
  write(how) {
    clearTimeout(this.timer);
    this.timer = 0;
    const usual = new Map(Address.flatten(this.defaults));
    const changed =
      Address.flatten(this.state).filter(([name, value]) => value !== usual.get(name));
    try {
      history[how](true, "", `#${new URLSearchParams(changed)}`);
    } catch (refused) {
      // A sandboxed frame has no address to keep it in.
    }
  }

  /** @param {State} state @param {Gesture} [gesture] */
  save(state, gesture) {
    const before = new Map(Address.flatten(this.state));
    const changed = Address.flatten(state).filter(([name, value]) => value !== before.get(name));
    if (gesture === "drag" || !changed.length) return;
    const isStep = changed.some(([name]) => !PREFERENCES.some((other) => other === name));
    const goesOn = gesture === this.gesture &&
      (gesture === "search" || performance.now() - this.savedAt < FINISH_MS);
    if (this.timer && !goesOn) this.write("replaceState");
    this.state = state;
    this.gesture = gesture || "";
    this.savedAt = performance.now();
    clearTimeout(this.timer);
    if (goesOn && gesture !== "search")
      this.timer = setTimeout(() => this.write("replaceState"), SETTLE_MS);
    else this.write(isStep && !goesOn ? "pushState" : "replaceState");
  }
}
