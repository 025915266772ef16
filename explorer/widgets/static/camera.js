// Pan, zoom and fit. Positions come from the SVG's attributes, so nothing here forces a layout.
import { clamp, make } from "./dom.js";

const DRAG_THRESHOLD = 4;
const READABLE_SCALE = 0.95;
const EDGE = 16;

export class Camera {
  #x = 0;
  #y = 0;
  #scale = 1;
  #size = null;
  #shown = {};
  #stage = make("div.fx-stage");
  #touched = false;

  constructor(isActive) {
    const control = (label, title, onclick) =>
      make("button", { type: "button", title, ariaLabel: title, onclick }, label);
    const controls = make("div.fx-zoom", {},
      control("+", "Zoom in", () => this.zoom(1.25)),
      control("−", "Zoom out", () => this.zoom(0.8)),
      control("Fit", "Fit", () => this.fit()),
    );
    this.element = make("div.fx-viewport", {}, this.#stage, controls);
    this.element.addEventListener("pointerdown", (event) => this.#drag(event));
    this.element.addEventListener("wheel", (event) => {
      // Until the widget is clicked, the wheel scrolls the notebook.
      if (event.ctrlKey || event.metaKey || isActive()) this.#wheel(event);
    }, { passive: false });
    this.observer = new ResizeObserver(([{ contentRect }]) => {
      if (!contentRect.width) return;
      this.#size = contentRect;
      if (!this.#touched) this.#start();
    });
    this.observer.observe(this.element);
  }

  show(next) {
    const before = this.#shown;
    const anchor = this.#rectOf(next.focus);
    if (next.svg !== before.svg) this.#stage.innerHTML = next.svg;
    this.#shown = next;
    if (next.jumps !== before.jumps) return this.#start();
    const focus = this.#rectOf(next.focus);
    if (anchor && focus) {
      // What the person is looking at stays put while the rest is laid out around it.
      this.#x += (anchor.x + anchor.width / 2 - focus.x - focus.width / 2) * this.#scale;
      this.#y += (anchor.y - focus.y) * this.#scale;
    }
    if (focus && next.moves !== before.moves) {
      // A site was chosen elsewhere, but a node or a group may lie under the pointer.
      if (next.focus.startsWith("s:")) this.#centre();
      else this.#bringIn(focus);
    }
    this.#place();
  }

  zoom(factor, x = this.#size.width / 2, y = this.#size.height / 2) {
    const scale = clamp(this.#scale * factor, 0.03, 4);
    this.#x = x - ((x - this.#x) * scale) / this.#scale;
    this.#y = y - ((y - this.#y) * scale) / this.#scale;
    this.#scale = scale;
    this.#touched = true;
    this.#place();
  }

  fit() {
    this.#start(0);
    this.#touched = true;
  }

  #start(leastScale = READABLE_SCALE) {
    const whole = this.#whole();
    this.#touched = false;
    if (!whole) return;
    const fitting = Math.min(this.#size.width / whole.width, this.#size.height / whole.height);
    this.#scale = clamp(fitting, leastScale, 1.15);
    this.#centre();
    this.#place();
  }

  // On the focus, as far as that leaves no empty margin.
  #centre() {
    const whole = this.#whole();
    if (!whole) return;
    const scale = this.#scale;
    const focus = this.#rectOf(this.#shown.focus) ?? { x: 0, y: 0, width: whole.width, height: 0 };
    const offset = (room, length, centre) => length * scale <= room
      ? (room - length * scale) / 2
      : clamp(room / 2 - centre * scale, room - length * scale, 0);
    this.#x = offset(this.#size.width, whole.width, focus.x + focus.width / 2);
    this.#y = offset(this.#size.height, whole.height, focus.y + focus.height / 2);
  }

  #whole() {
    return this.#size && this.#stage.querySelector("svg")?.viewBox.baseVal;
  }

  #bringIn({ x, y, width, height }) {
    if (!this.#size) return;
    const shift = (offset, start, length, room) => {
      const [near, far] = [offset + start * this.#scale, offset + (start + length) * this.#scale];
      return Math.max(EDGE - near, Math.min(0, room - EDGE - far));
    };
    this.#x += shift(this.#x, x, width, this.#size.width);
    this.#y += shift(this.#y, y, height, this.#size.height);
  }

  #rectOf(key) {
    const marks = [...this.#stage.querySelectorAll("[data-key]")];
    const rect = marks.find((mark) => mark.dataset.key === key)?.querySelector("rect:not(.halo)");
    if (!rect) return null;
    return Object.fromEntries(["x", "y", "width", "height"].map((k) => [k, rect[k].baseVal.value]));
  }

  #place() {
    const [x, y] = [Math.round(this.#x), Math.round(this.#y)];
    this.#stage.style.transform = `translate(${x}px, ${y}px) scale(${this.#scale})`;
  }

  #pan(right, down) {
    this.#x += right;
    this.#y += down;
    this.#touched = true;
    this.#place();
  }

  #wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 16 : 1;
    if (!event.ctrlKey && !event.metaKey) return this.#pan(-event.deltaX * unit, -event.deltaY * unit);
    const { left, top } = this.element.getBoundingClientRect();
    const factor = Math.exp(-clamp(event.deltaY * unit, -25, 25) / 100);
    this.zoom(factor, event.clientX - left, event.clientY - top);
  }

  #drag(start) {
    if (start.button || start.target.closest("button")) return;
    const ended = new AbortController();
    let last = start;
    window.addEventListener("pointermove", (event) => {
      const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === start && Math.hypot(right, down) < DRAG_THRESHOLD) return;
      // Capturing also keeps the release from counting as a click on a node.
      this.element.setPointerCapture(event.pointerId);
      this.#pan(right, down);
      last = event;
    }, { signal: ended.signal });
    for (const type of ["pointerup", "pointercancel"]) {
      window.addEventListener(type, () => ended.abort(), { signal: ended.signal });
    }
  }
}
