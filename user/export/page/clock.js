/* Times as the clock showed them, or as offsets if the trace has no clock. */
/* exported Clock */

/** Seconds between the axis's ticks, from one upwards. */
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600,
                      43200, 86400];

/** Every time that it takes is in nanoseconds from the start of the page. */
class Clock {
  /** @param {Timeline} timeline */
  constructor({ clock, start }) {
    this.clock = clock;
    this.start = start;
    this.steps = clock ? [...clock.steps].sort((a, b) => b[0] - a[0]) : [];
  }

  /** @param {number} time */
  shiftAt(time) {
    const step = this.steps.find(([at]) => at <= time);
    return step ? step[1] : 0;
  }

  /** Such as "CET, UTC+1". */
  zone() {
    if (!this.clock) return "since the start";
    const { zone, offset } = this.clock;
    const minutes = Math.floor(Math.abs(offset) / 60);
    const rest = minutes % 60 ? `:${String(minutes % 60).padStart(2, "0")}` : "";
    const utc = `UTC${offset < 0 ? "−" : "+"}${Math.floor(minutes / 60)}${rest}`;
    if (!offset) return zone;
    return /^[+-]/.test(zone) ? utc : `${zone}, ${utc}`;
  }

  /**
   * Such as "2026-01-31T02:31:10.250". The decimals are cut, not rounded.
   * @param {number} time @param {number} decimals @param {number} offset the zone's, in seconds
   */
  stamp(time, decimals, offset) {
    const { seconds, nanoseconds } = this.clock || { seconds: 0, nanoseconds: 0 };
    const since = Math.round(nanoseconds + time + this.shiftAt(time));
    const whole = Math.floor(since / 1e9);
    const date = new Date((seconds + offset + whole) * 1000);
    const fraction = String(since - whole * 1e9).padStart(9, "0").slice(0, decimals);
    return date.toISOString().slice(0, 19) + (decimals ? `.${fraction}` : "");
  }

  /** @param {number} time @param {number} decimals */
  text(time, decimals = 3) {
    return this.clock ? this.stamp(time, decimals, this.clock.offset).slice(11)
                      : `${((this.start + time) / 1e9).toFixed(decimals)} s`;
  }

  /** @param {Span} span */
  range({ from, to }) {
    const decimals = to - from < 60e9 ? 3 : 0;
    return `${this.text(from, decimals).replace(" s", "")} – ${this.text(to, decimals)}`;
  }

  /**
   * The options that select a span. They are in UTC, to mean the same on any machine.
   * @param {Span} span
   */
  options({ from, to }) {
    const word = (/** @type {number} */ time) =>
      (this.clock ? `${this.stamp(time, 9, 0)}Z` : `${((this.start + time) / 1e9).toFixed(9)}s`)
        .replace(/\.?0*(?=[Zs]$)/, "");
    return `--from ${word(from)} --to ${word(to)}`;
  }

  /**
   * Round times, with their labels. Midnight is labelled with its date.
   * @param {Span} span @param {number} most
   */
  ticks({ from, to }, most) {
    const least = Math.max(1e6, (to - from) / most);
    const unit = least > 86400e9 ? 86400e9 : 1;
    const power = unit * 10 ** Math.floor(Math.log10(least / unit));
    const steps = least > 1e9 && unit === 1 ? TICK_SECONDS.map((seconds) => seconds * 1e9)
                                            : [1, 2, 5, 10].map((times) => times * power);
    const step = steps.find((each) => each >= least) || least;
    const decimals = clamp(Math.ceil(9 - Math.log10(step) - 1e-9), 0, 3);
    const { clock } = this;
    const base = clock ? ((clock.seconds + clock.offset) % 86400) * 1e9 + clock.nanoseconds +
                         this.shiftAt(from) : this.start;
    const ticks = [];
    for (let at = Math.ceil((base + from) / step) * step; at - base <= to; at += step) {
      const time = at - base;
      const isMidnight = at % 86400e9 === 0 && this.shiftAt(time) === this.shiftAt(from);
      ticks.push({ time, label: clock && isMidnight ? this.stamp(time, 0, clock.offset).slice(0, 10)
                                                    : this.text(time, decimals) });
    }
    return ticks;
  }
}
