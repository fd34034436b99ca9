/* The flame graph's canvas: drawing, zooming, the mouse and the arrow keys. */
/* exported Flame, CallersFlame */

const ROW_HEIGHT = 20;
const NARROWEST_BOX = 0.5; // pixels
const NARROWEST_VIEW = 1e-9; // of the whole graph
const ZOOM_MS = 160;
const DRAG_PIXELS = 4;
/** How the label of a function without a name ends. */
const OFFSET = /\+0x[0-9a-f]+$/;

/**
 * @typedef {{start: number, width: number}} View a part of the graph's width
 *
 * @typedef {object} FlameHost
 * @property {(box: Box) => string} label
 * @property {(box: Box) => string} mark goes before the label
 * @property {(box: Box) => string} color
 * @property {(box: Box) => Node[]} describe
 * @property {(box: Box | null) => void} onPoint a box is under the mouse or the cursor
 * @property {(box: Box) => void} onZoom
 * @property {(view: View, gesture?: Gesture) => void} onView the reader zooms freely, or pans
 */

class Flame {
  /** @param {FlameHost} host @param {Tree} tree @param {string} scroller its selector */
  constructor(host, tree, scroller) {
    this.host = host;
    this.tree = tree;
    this.scroller = element(scroller, HTMLElement);
    this.sheet = element(`${scroller} > div`, HTMLElement);
    this.canvas = element(`${scroller} canvas`, HTMLCanvasElement);
    /** Where `view` is, or is gliding to. */
    this.goal = { start: 0, width: 1 };
    /** The part of the graph's width that fills the canvas. */
    this.view = { start: 0, width: 1 };
    this.zoomed = tree.root;
    this.cursor = tree.root;
    /** @type {Box | null} */
    this.hovered = null;
    /** The function to outline wherever it appears. */
    this.outlined = 0;
    /** @type {Uint8Array | null} what the search matches, by function */
    this.marked = null;
    /** @type {Box[][]} the boxes in view, by depth */
    this.rows = [];
    this.pixels = 1;
    this.animation = 0;
    this.dragged = 0;
    this.listen();
  }

  listen() {
    const { canvas } = this;
    canvas.addEventListener("pointerdown", () => (this.dragged = 0));
    canvas.addEventListener("pointermove", (event) => this.onMove(event));
    for (const name of ["pointerup", "pointerleave"])
      canvas.addEventListener(name, () =>
        this.dragged >= DRAG_PIXELS && this.host.onView(this.goal));
    canvas.addEventListener("pointerleave", () => this.hover(null));
    canvas.addEventListener("click", (event) => {
      const box = this.dragged < DRAG_PIXELS && this.boxAt(event);
      if (box) this.host.onZoom(box);
    });
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.addEventListener("focus", () => this.moveCursor(this.cursor, false));
    canvas.addEventListener("blur", () => this.draw());
    this.scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.scroller);
  }

  /** @param {Tree} tree @param {Box} box the one to zoom to @param {View} view */
  show(tree, box, view) {
    const sameTree = tree === this.tree;
    const moves = !isSame(this.goal, Flame.inside(view.start, view.width));
    this.goal = Flame.inside(view.start, view.width);
    if (sameTree && box === this.zoomed) return moves ? this.setView(this.goal) : this.draw();
    const samePlace = !sameTree && box.depth === this.zoomed.depth &&
      tree.shape.inverted === this.tree.shape.inverted && tree.root.func === this.tree.root.func;
    this.tree = tree;
    this.hovered = null;
    this.zoomed = this.cursor = box;
    hideTip();
    if (sameTree) this.glideTo(this.goal);
    else this.setView(this.goal);
    if (!samePlace) this.scrollTo(box, this.scroller.clientHeight / 2);
    return this.host.onPoint(null);
  }

  /** @param {View} to */
  glideTo(to) {
    const from = this.view;
    const began = performance.now();
    const still = matchMedia("(prefers-reduced-motion: reduce)").matches;
    const advance = () => {
      const left = still ? 0 : Math.max(0, 1 - (performance.now() - began) / ZOOM_MS) ** 3;
      this.setView({ start: to.start + (from.start - to.start) * left,
                     width: to.width + (from.width - to.width) * left });
      if (left) this.animation = requestAnimationFrame(advance);
    };
    advance();
  }

  /** @param {number} start @param {number} width @returns {View} */
  static inside(start, width) {
    const kept = clamp(width, NARROWEST_VIEW, 1);
    return { start: clamp(start, 0, 1 - kept), width: kept };
  }

  /** @param {View} view */
  setView(view) {
    cancelAnimationFrame(this.animation);
    this.view = view;
    this.draw();
  }

  /** @param {number} factor @param {number} anchor what stays put, from 0 (left) to 1 */
  scale(factor, anchor) {
    const { start, width } = this.goal;
    const next = clamp(width * factor, NARROWEST_VIEW, 1);
    this.host.onView(Flame.inside(start + (width - next) * anchor, next), "magnify");
  }

  /** @param {number} depth */
  yOf(depth) {
    return depth * ROW_HEIGHT;
  }

  sheetHeight() {
    return (this.rows.length + 1) * ROW_HEIGHT;
  }

  /** @param {number} at a part of the graph's width */
  xOf(at) {
    return clamp((at - this.view.start) / this.view.width, 0, 1) * this.pixels;
  }

  layOut() {
    this.pixels = this.canvas.clientWidth;
    const isSeen = (/** @type {Box} */ box) =>
      this.xOf(box.start + box.width) - this.xOf(box.start) >= NARROWEST_BOX;
    this.rows = [];
    let row = this.tree.size(this.tree.root) ? [this.tree.root] : [];
    while (row.length) {
      this.rows.push(row);
      row = row.flatMap((box) => this.tree.children(box).filter(isSeen));
    }
  }

  draw() {
    const { canvas, scroller } = this;
    if (scroller.hidden) return;
    this.layOut();
    this.sheet.style.height = `${this.sheetHeight()}px`;
    canvas.style.height = `${scroller.clientHeight}px`;
    const context = fitCanvas(canvas);
    const top = scroller.scrollTop;
    context.translate(0, -top);
    const sight = { from: top - ROW_HEIGHT, to: top + canvas.clientHeight + ROW_HEIGHT };
    const boxes = this.rows.filter((_, depth) =>
      overlap(sight, this.yOf(depth), this.yOf(depth) + ROW_HEIGHT)).flat();
    context.fillStyle = styleOf("line");
    for (const box of boxes) this.drawCrowd(context, box);
    context.font = `12px ${styleOf("mono")}`;
    context.strokeStyle = styleOf("text");
    const letter = context.measureText("m").width;
    const cursor = canvas.matches(":focus-visible") && this.cursor;
    for (const box of boxes) this.drawBox(context, box, letter, box === cursor);
  }

  /**
   * One grey band for the children that are too narrow to draw, or they would look like self time.
   * @param {CanvasRenderingContext2D} context @param {Box} box
   */
  drawCrowd(context, box) {
    const children = this.tree.children(box);
    const least = (this.view.width * NARROWEST_BOX) / this.pixels;
    const first = children.find((child) => child.width < least);
    if (!first) return;
    const last = children[children.length - 1];
    const left = this.xOf(first.start);
    context.fillRect(left, this.yOf(first.depth), this.xOf(last.start + last.width) - left,
                     ROW_HEIGHT - 1);
  }

  /**
   * @param {CanvasRenderingContext2D} context @param {Box} box
   * @param {number} letter the width of one @param {boolean} isCursor
   */
  drawBox(context, box, letter, isCursor) {
    const left = this.xOf(box.start);
    const whole = this.xOf(box.start + box.width) - left;
    const width = whole > 3 ? whole - 1 : whole * 0.85;
    const y = this.yOf(box.depth);
    const matches = this.marked && this.marked[box.func];
    const faded = this.marked ? !matches : box.depth < this.zoomed.depth;
    context.globalAlpha = faded ? 0.3 : 1;
    context.fillStyle = this.host.color(box);
    context.fillRect(left, y, width, ROW_HEIGHT - 1);
    const room = Math.floor((width - 6) / letter);
    if (room >= 3) {
      context.globalAlpha = faded ? 0.62 : 1;
      context.fillStyle = context.strokeStyle;
      const mark = this.host.mark(box);
      context.fillText(mark + Flame.shorten(this.host.label(box), room - mark.length), left + 4,
                       y + 10.5, width - 6);
    }
    const pointed = isCursor || box === this.hovered || (box.func && !box.parent);
    if (!pointed && !matches && !(box.func && box.func === this.outlined)) return;
    const line = (context.lineWidth = pointed ? 2 : 1);
    context.globalAlpha = pointed ? 1 : 0.7;
    context.strokeRect(left + line / 2, y + line / 2, Math.max(0.1, width - line),
                       ROW_HEIGHT - 1 - line);
  }

  /**
   * Drops what says least first: arguments, template parameters, outer namespaces, then the middle.
   * @param {string} label @param {number} room in letters
   */
  static shorten(label, room) {
    let text = label;
    if (text.length > room) text = text.slice(0, 2000).replace(/_\[[a-z]\]$|\.so[.\d]*(?=\+)/, "");
    for (let before = ""; text.length > room && text !== before; ) {
      before = text;
      text = text.replace(/(?<=\w)(<[^<>]*>|\([^()]*\)( const)?)/g, "");
    }
    for (let at; text.length > room && (at = text.indexOf("::")) > 0; text = text.slice(at + 2))
      if (text.length - at < room / 2) break; // `run` alone says less than `Inl…ass::run`
    if (text.length <= room) return text;
    const offset = text.search(OFFSET);
    const tail = room < 9 ? 0 : Math.min(room - 1, offset < 0 ? room >> 1 : text.length - offset);
    return `${text.slice(0, room - 1 - tail)}…${text.slice(text.length - tail)}`;
  }

  /** @param {MouseEvent} event */
  boxAt(event) {
    const at = this.view.start + (event.offsetX / this.canvas.clientWidth) * this.view.width;
    const y = Math.floor((event.offsetY + this.scroller.scrollTop) / ROW_HEIGHT) * ROW_HEIGHT;
    const row = this.rows.find((_, depth) => this.yOf(depth) === y) || [];
    return row.find((box) => box.start <= at && at < box.start + box.width) || null;
  }

  /** @param {Box | null} box */
  hover(box) {
    if (!box) hideTip();
    if (box === this.hovered) return;
    this.hovered = box;
    this.canvas.style.cursor = box ? "pointer" : "";
    this.host.onPoint(box);
    this.outline(box ? box.func : 0);
  }

  /** @param {number} func */
  outline(func) {
    this.outlined = func;
    this.draw();
  }

  /** @param {number} pixels @param {Gesture} gesture */
  pan(pixels, gesture) {
    const { start, width } = this.goal;
    this.host.onView(Flame.inside(start + (pixels / this.pixels) * width, width), gesture);
  }

  /** @param {PointerEvent} event */
  onMove(event) {
    if (event.buttons === 1) {
      this.dragged += Math.abs(event.movementX);
      if (this.dragged >= DRAG_PIXELS) this.pan(-event.movementX, "drag");
    }
    this.hover(this.boxAt(event));
    if (this.hovered) showTip(event, this.host.describe(this.hovered));
  }

  /** @param {WheelEvent} event */
  onWheel(event) {
    if (event.ctrlKey || event.metaKey)
      this.scale(1.01 ** clamp(event.deltaY, -30, 30), event.offsetX / this.canvas.clientWidth);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX, "magnify");
    else return;
    event.preventDefault();
  }

  /** @param {Box} box @param {number} below how many pixels to keep in view under it */
  scrollTo(box, below = 3 * ROW_HEIGHT) {
    const { scroller } = this;
    const y = box.depth * ROW_HEIGHT;
    const lowest = Math.min(y, y + ROW_HEIGHT + below - scroller.clientHeight);
    scroller.scrollTop = clamp(scroller.scrollTop, lowest, y - 2 * ROW_HEIGHT);
  }

  /**
   * Scrolls until a box is in sight with what it calls, for up to half of the height.
   * @param {Box} box
   */
  bringIntoView(box) {
    const callees = (this.rows.length - box.depth) * ROW_HEIGHT;
    this.scrollTo(box, Math.min(callees, this.scroller.clientHeight / 2));
  }

  /**
   * A view in which a box can be seen: `usual`, if that will do.
   * @param {Box} box @param {View} usual
   */
  viewFor(box, usual) {
    const seen = overlap({ from: usual.start, to: usual.start + usual.width }, box.start,
                         box.start + box.width);
    const isWide = (/** @type {number} */ part) => (part / usual.width) * this.pixels >= 4;
    if (isWide(seen)) return usual;
    const width = isWide(box.width) ? usual.width : box.width * 20;
    return Flame.inside(box.start + (box.width - width) / 2, width);
  }

  /** @param {Box} box @param {boolean} reveal */
  moveCursor(box, reveal = true) {
    this.cursor = box;
    this.hover(null);
    if (reveal && box.width) this.host.onView(this.viewFor(box, this.goal), "magnify");
    if (reveal) this.scrollTo(box);
    this.host.onPoint(box);
    this.draw();
  }

  /**
   * The box beside the cursor in its row.
   * @param {number} way -1 or 1
   */
  beside(way) {
    const { cursor } = this;
    const row = this.rows[cursor.depth] || [];
    const parent = cursor !== this.zoomed && cursor.parent;
    const siblings = parent ? this.tree.children(parent) : [];
    return siblings[siblings.indexOf(cursor) + way] || row[row.indexOf(cursor) + way];
  }

  /**
   * Returns whether the key was one of the graph's.
   * @param {string} key
   */
  onKey(key) {
    const { cursor, view } = this;
    const anchor = clamp((cursor.start + cursor.width / 2 - view.start) / view.width, 0, 1);
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowUp: () => this.moveCursor(cursor.parent || cursor),
      ArrowDown: () => this.moveCursor(this.tree.children(cursor)[0] || cursor),
      ArrowLeft: () => this.moveCursor(this.beside(-1) || cursor),
      ArrowRight: () => this.moveCursor(this.beside(1) || cursor),
      Home: () => this.moveCursor(this.zoomed),
      Enter: () => this.host.onZoom(cursor),
      "+": () => this.scale(0.5, anchor),
      "-": () => this.scale(2, anchor),
    };
    if (!actions[key]) return false;
    this.canvas.focus();
    actions[key]();
    return true;
  }
}

/** The callers of the function at the root of another graph, drawn upwards from that root. */
class CallersFlame extends Flame {
  /** @param {Tree} callees */
  showFor(callees) {
    const { weights, shape } = callees;
    this.scroller.hidden = !shape.focus || shape.inverted;
    if (this.scroller.hidden) return;
    const { tree } = this;
    const wanted = { ...shape, inverted: true };
    const isKnown = tree.weights === weights && tree.shape.inverted &&
      tree.shape.focus === shape.focus && tree.shape.mix === shape.mix;
    const callers = isKnown ? tree : new Tree(weights, wanted);
    this.show(callers, callers.root, callers.root);
    if (!isKnown) this.scroller.scrollTop = this.sheetHeight();
  }

  /** @param {number} depth */
  yOf(depth) {
    return this.sheetHeight() - depth * ROW_HEIGHT;
  }

  sheetHeight() {
    return Math.max(0, this.rows.length - 1) * ROW_HEIGHT;
  }
}
