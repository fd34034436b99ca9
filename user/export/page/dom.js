/* Elements, canvases and numbers as text. Names only ever enter the page as text nodes. */
/* exported element, make, fitCanvas, showTip, hideTip, clamp, formatCount, formatTime,
   formatPercent, styleOf, onClick, fitText, copyText, overlap, isSame, baseName, swatch */

const TOAST_MS = 2500;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 */
function element(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} className
 * @param {(string | Node)[]} children
 */
function make(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} selector @param {(value: string) => void} action gets a button's value */
function onClick(selector, action) {
  for (const button of document.querySelectorAll(selector))
    button.addEventListener("click", () => action(button.getAttribute("value") || ""));
}

/** @param {string} color @param {string} text */
function swatch(color, text) {
  const square = make("i", "swatch");
  square.style.background = color;
  return make("span", "", square, text);
}

/**
 * By the old command, since `navigator.clipboard` is missing from a page that came by plain HTTP.
 * @param {string} text
 */
function copyText(text) {
  const focused = document.activeElement;
  const field = Object.assign(make("textarea", "unseen"), { value: text, readOnly: true });
  document.body.append(field);
  field.select();
  const done = document.execCommand("copy");
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  field.remove();
  const toast = make("output", "toast", done ? "Copied " : "The browser would not copy ",
                     make("code", "", text));
  document.querySelectorAll(".toast").forEach((old) => old.remove());
  document.body.append(toast);
  setTimeout(() => toast.remove(), TOAST_MS);
}

/** @param {string} property a custom property of page.css, without its dashes */
function styleOf(property) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${property}`).trim();
}

/**
 * Clears a canvas, and sizes it so that one unit is a CSS pixel at the screen's full sharpness.
 * @param {HTMLCanvasElement} canvas
 */
function fitCanvas(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser cannot draw on a canvas");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return context;
}

/** @param {CanvasRenderingContext2D} context @param {string} text @param {number} room in pixels */
function fitText(context, text, room) {
  if (context.measureText(text).width <= room) return text;
  let kept = text.slice(0, Math.max(0, room / 3));
  while (kept && context.measureText(`${kept}…`).width > room) kept = kept.slice(0, -1);
  return `${kept}…`;
}

/**
 * How much of a span lies between two points.
 * @param {Span} span @param {number} start @param {number} end
 */
function overlap({ from, to }, start, end) {
  return Math.max(0, Math.min(to, end) - Math.max(from, start));
}

/** @param {unknown} left @param {unknown} right */
function isSame(left, right) {
  return JSON.stringify(left) === JSON.stringify(right);
}

/** @param {string} path */
function baseName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** @param {number} value @param {number} lowest @param {number} highest */
function clamp(value, lowest, highest) {
  return Math.max(lowest, Math.min(highest, value));
}

/** @param {MouseEvent} event @param {Node[]} lines */
function showTip(event, lines) {
  const tip = element("#tip", HTMLElement);
  tip.replaceChildren(...lines);
  tip.hidden = !lines.length;
  tip.style.left = "0";
  const above = event.clientY - tip.offsetHeight - 10;
  const fitsBelow = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.top = `${fitsBelow ? event.clientY + 18 : Math.max(0, above)}px`;
  tip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tip.offsetWidth - 6)}px`;
}

function hideTip() {
  element("#tip", HTMLElement).hidden = true;
}

/** @param {number} count @param {string} [noun] in the singular */
function formatCount(count, noun) {
  const digits = String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ",");
  return noun ? `${digits} ${noun}${count === 1 ? "" : "s"}` : digits;
}

/** @param {number} nanoseconds */
function formatTime(nanoseconds) {
  const scale = [1e9, 1e6, 1e3].findIndex((unit) => nanoseconds >= unit * 0.9995);
  if (scale < 0) return nanoseconds ? `${Math.round(nanoseconds)} ns` : "0";
  const value = nanoseconds / 1000 ** (3 - scale);
  return `${value < 999.5 ? value.toPrecision(3) : formatCount(value)} ${["s", "ms", "µs"][scale]}`;
}

/** @param {number} part @param {number} whole */
function formatPercent(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return percent > 0 && percent < 0.005 ? "<0.01%" : `${percent.toFixed(2)}%`;
}
