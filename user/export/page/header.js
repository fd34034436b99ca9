/* The top of the page: what was recorded, and how much of it is missing. */
/* exported showHeader, showPrograms */

const MOST_PROGRAMS = 3;

/** @param {Measure} measure */
function describeEvent({ taken, event, frequency }) {
  const rate = frequency ? ` at ${formatCount(frequency)} Hz` : "";
  return `${formatCount(taken, "sample")} of ${event || "an unknown event"}${rate}`;
}

/** @param {About} about */
function describeRecording(about) {
  const sampled = about.measures.filter((measure) => measure.sampled);
  return [
    ...(sampled.length ? sampled : [about.shown]).map(describeEvent),
    formatTime(about.timeline.duration), about.files > 1 && formatCount(about.files, "file"),
    about.host, about.when, about.marks,
  ].filter(Boolean).flatMap((fact) => [" · ", make("span", "", String(fact))]).slice(1);
}

/**
 * What the export was limited to, or "".
 * @param {About} about
 */
function describeFilter({ filter, ranged, timeline }) {
  const range = ranged && new Clock(timeline).range({ from: 0, to: timeline.duration });
  return [filter, range].filter(Boolean).join(", ");
}

/** @param {About} about @param {string} prefix @param {() => void} showIncomplete */
function qualityBadges(about, prefix, showIncomplete) {
  /** @type {(count: number, whole: number, word: string) => string} */
  const text = (count, whole, word) =>
    `${prefix}${formatCount(count)} ${word}${count ? ` (${formatPercent(count, whole)})` : ""}`;
  const isWider = about.filter || (about.ranged && !about.timeline.step);
  const where = about.lost && isWider ? " before the filter" : "";
  const lost = make("span", about.lost ? "badge lost" : "badge",
                    text(about.lost, about.taken, `lost${where}`));
  lost.title = "Samples that were taken but are not in the trace. The timeline marks them in red.";
  const stopped = about.reasons.reduce((sum, [, count]) => sum + count, 0);
  const incomplete = make(stopped ? "button" : "span", stopped ? "badge incomplete" : "badge",
                          text(stopped, about.samples, "incomplete"));
  const reasons = about.reasons.map(([why, count]) => `\n${formatCount(count)}: ${why}`);
  incomplete.title = `Samples whose stack stops before its root.${reasons.join("")}`;
  if (stopped) incomplete.addEventListener("click", showIncomplete);
  return [lost, incomplete];
}

/**
 * Names the busiest programs beside the title, unless that says as much.
 * @param {About} about @param {Lane[]} processes
 */
function showPrograms({ target, unnamed }, processes) {
  /** @type {Map<string, number>} */
  const times = new Map();
  for (const { name, running } of processes)
    if (name) times.set(name, (times.get(name) || 0) + running);
  const names = [...times].sort((a, b) => b[1] - a[1]).map(([name]) => name);
  const rest = names.length - MOST_PROGRAMS;
  const more = rest > 0 ? ` and ${formatCount(rest)} more` : "";
  const isSaid = names.length === 1 && baseName(target.split(" ")[0]).startsWith(names[0]);
  element("#programs", HTMLElement).textContent =
    isSaid ? "" : names.slice(0, MOST_PROGRAMS).join(", ") + more;
  element("#unnamed", HTMLElement).textContent = unnamed;
}

/** @param {About[]} abouts one, or before and after @param {() => void} showIncomplete */
function showHeader(abouts, showIncomplete) {
  const prefixes = abouts.length > 1 ? ["Before: ", "After: "] : [""];
  const title = [...new Set(abouts.map(({ target }) => target || "Profile"))].join(" → ");
  document.title = `${title} · Ringside`;
  Object.assign(element("#title", HTMLElement), { textContent: title, title });
  element("#facts", HTMLElement).replaceChildren(...abouts.map((about, side) =>
    make("div", "", prefixes[side], ...describeRecording(about))));
  const filters = [...new Set(abouts.map(describeFilter))].filter(Boolean).join(" → ");
  Object.assign(element("#filter", HTMLElement),
                { textContent: `Only ${filters}`, hidden: !filters });
  element("#quality", HTMLElement).append(...abouts.map((about, side) =>
    make("div", "", ...qualityBadges(about, prefixes[side], showIncomplete))));
  const warnings = abouts.flatMap((about, side) =>
    about.warnings.map((warning) => make("li", "", prefixes[side] + warning)));
  element("#warnings", HTMLElement).append(...warnings);
  element("#warnings", HTMLElement).hidden = !warnings.length;
}
