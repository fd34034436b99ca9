/* The keys that work anywhere on the page. */
/* exported onPageKey */

/**
 * Returns whether the key is a shortcut.
 * @param {App} app @param {string} key
 */
function onShortcut(app, key) {
  const press = (/** @type {string} */ selector) => () => element(selector, HTMLElement).click();
  const group = app.subject instanceof SingleSubject ? "#measure" : "#width";
  /** @type {Record<string, () => void>} */
  const shortcuts = {
    "/": () => app.search.select(),
    "?": press("#help-button"),
    Escape: () => app.widen(),
    c: () => app.copyName(),
    d: press("#theme"),
    f: () => app.focusOn(app.pointed ? app.pointed.func : 0),
    F: () => {
      const { frames } = app.subject;
      app.update({ frames: frames[(frames.indexOf(app.state.frames) + 1) % frames.length],
                   zoom: [] });
    },
    i: press("#direction [aria-pressed=false]"),
    n: () => app.stepToMatch(1),
    N: () => app.stepToMatch(-1),
    s: press("#stall-next"),
    S: press("#stall-previous"),
    t: press("#table-button"),
    T: press("#lanes-button"),
  };
  if (/^[1-9]$/.test(key) && document.querySelector(`${group} :nth-child(${key})`))
    shortcuts[key] = press(`${group} :nth-child(${key})`);
  if (shortcuts[key]) shortcuts[key]();
  return Boolean(shortcuts[key]);
}

/** @param {App} app @param {KeyboardEvent} event */
function onPageKey(app, event) {
  const { key, target } = event;
  if (event.defaultPrevented || document.querySelector("dialog[open]")) return;
  const command = event.ctrlKey || event.metaKey;
  if (command && key === "f") {
    app.search.select();
  } else if (command || event.altKey || target instanceof HTMLSelectElement) {
    return;
  } else if (target === app.search) {
    if (key === "Enter") app.stepToMatch(event.shiftKey ? -1 : 1);
    else if (key === "Escape") app.update({ search: "" });
    else return;
    app.flame.canvas.focus();
  } else if (!onShortcut(app, key)) {
    const elsewhere = target !== app.flame.canvas && target !== document.body;
    if (target instanceof Element && target.closest("#lines")) return;
    if ((elsewhere && key === "Enter") || !app.flame.onKey(key)) return;
  }
  event.preventDefault();
}
