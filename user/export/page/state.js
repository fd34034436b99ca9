/* What the reader has chosen. It is kept in the address, so that a view can be shared. */
/* exported readState, writeState, parseSearch */

/**
 * @typedef {Filter & {inverted: boolean, focus: number, mix: number, search: string,
 *                     zoom: number[], table: boolean}} State
 */

/**
 * The address is anyone's to edit, so whatever does not fit the profile is left at its default.
 * @param {State} defaults @param {About} about @param {number} functions how many there are
 * @returns {State}
 */
function readState(defaults, about, functions) {
  const saved = new URLSearchParams(location.hash.slice(1));
  const numbers = (/** @type {string} */ name) =>
    (saved.get(name) || "").split("-").filter((word) => /^\d+$/.test(word)).map(Number);
  /** @type {(name: string, limit: number, otherwise: number) => number} */
  const below = (name, limit, otherwise) =>
    (numbers(name)[0] < limit ? numbers(name)[0] : otherwise);
  const [from, to] = numbers("range");
  return {
    measure: below("measure", about.measures.length, defaults.measure),
    container: below("container", about.containers.length, -1),
    process: below("process", about.processes.length, -1),
    thread: below("thread", about.threads.length, -1),
    range: from < to && to <= about.timeline.count ? { from, to } : defaults.range,
    inverted: below("inverted", 2, 0) === 1,
    focus: below("focus", functions, 0),
    mix: defaults.mix && below("mix", 3, 1) / 2,
    search: saved.get("search") || "",
    zoom: numbers("zoom"),
    table: below("table", 2, 1) === 1,
  };
}

/** @param {State} state @param {State} defaults */
function writeState(state, defaults) {
  /** @param {State} of @returns {[string, string][]} */
  const flatten = (of) => Object.entries({
    ...of, range: `${of.range.from}-${of.range.to}`, zoom: of.zoom.join("-"), mix: of.mix * 2,
  }).map(([name, value]) => [name, String(typeof value === "boolean" ? Number(value) : value)]);
  const usual = new Map(flatten(defaults));
  const changed = flatten(state).filter(([name, value]) => value !== usual.get(name));
  try {
    history.replaceState(null, "", `#${new URLSearchParams(changed)}`);
  } catch (refused) {
    // A sandboxed frame has no address to keep it in.
  }
}

/**
 * Text, in any case unless it has capitals; or /a regular expression/. Null if that is not valid.
 * @param {string} query
 * @returns {((label: string) => boolean) | null}
 */
function parseSearch(query) {
  const pattern = /^\/(.+?)\/?$/.exec(query);
  const anyCase = query === query.toLowerCase();
  if (!pattern) return (label) => (anyCase ? label.toLowerCase() : label).includes(query);
  try {
    const expression = new RegExp(pattern[1], anyCase ? "i" : "");
    return (label) => expression.test(label);
  } catch (invalid) {
    return null;
  }
}
