// Puts Python's parts in the page, and sends it the command of each control that is used.
// STYLE is defined by frontend.py, which joins these files.
import { addStyleOnce, download, make } from "./dom.js";
import { Camera } from "./camera.js";
import { SiteList } from "./sites.js";
import { Strip } from "./strip.js";
import { listenForKeys } from "./keys.js";

const QUIET_MILLISECONDS = 200;

class View {
  #name = Math.random().toString(36).slice(2);
  #sent = 0;
  #timer = null;
  #held = null;
  #closed = new AbortController();

  constructor(model) {
    this.model = model;
    const kind = model.get("_kind");
    this.root = make(`div.fx.fx-is-${kind}`, { tabIndex: 0 });
    if (kind === "numerics") this.root.append(this.#slot("numerics"));
    else this.#build(kind);
    this.#watch("answered", () => (this.root.ariaBusy = String(this.#isWaiting())));
    this.#watch("wanting", () => this.#askWhenQuiet());
    model.on("msg:custom", ({ file, request }, [data]) => {
      if (request.startsWith(this.#name)) download(file, data);
    });
    this.#listen();
  }

  send = (command) => {
    const theme = getComputedStyle(this.root).colorScheme === "dark" ? "dark" : "light";
    this.root.ariaBusy = "true";
    clearTimeout(this.#timer);
    this.#post({ do: command, request: `${this.#name}:${++this.#sent}`, theme });
  };

  close() {
    this.#closed.abort();
    clearTimeout(this.#timer);
    this.camera?.observer.disconnect();
    this.list?.observer.disconnect();
  }

  #post(message) {
    try {
      this.model.send(message);
    } catch {
      // Sending throws once the kernel has restarted.
      this.root.classList.add("fx-orphan");
    }
  }

  #build(kind) {
    const sites = JSON.parse(this.model.get("_sites"));
    const body = make("div.fx-body");
    if (kind !== "graph") {
      this.list = new SiteList(sites, this.send);
      body.append(this.list.element);
    }
    if (kind !== "sites") body.append(this.#graph(sites));
    if (kind === "explorer") {
      this.root.append(this.#slot("toolbar"));
      body.append(make("div.fx-inspector", {}, this.#slot("heading"), this.#slot("panel")));
    }
    const status = Object.assign(this.#slot("status"), { role: "status" });
    this.root.append(body, status, this.#slot("dialog"));
    const followers = [this.list, this.strip].filter(Boolean);
    this.#watch("states", (text) => followers.forEach((each) => each.setStates(JSON.parse(text))));
    const place = () => {
      // While keys run ahead of Python, an answer to an earlier one must not pull the list back.
      if (this.#isWaiting()) return;
      followers.forEach((each) => each.setPlace(JSON.parse(this.model.get("_place"))));
    };
    this.#watch("place", place);
    this.#watch("answered", place);
  }

  #graph(sites) {
    this.camera = new Camera(() => this.root.contains(document.activeElement));
    this.strip = new Strip(sites, this.send);
    this.search = make("input", {
      type: "search",
      placeholder: "Search",
      title: "A name, an op, a shape such as 1x?x64, or a constant such as 1.702 (/)",
      ariaLabel: "Search the model",
      onkeydown: ({ key }) => key === "Enter" && this.send(["search", this.search.value]),
      oninput: () => this.search.value || this.send(["search", ""]),
    });
    this.#watch("graph", (text) => this.camera.show(JSON.parse(text)));
    const bar = make("div.fx-bar", {}, this.#slot("graphbar"), this.search);
    const middle = make("div.fx-middle", {}, this.camera.element, this.#slot("hits"));
    return make("div.fx-canvas", {}, bar, middle, this.strip.element);
  }

  #watch(part, show) {
    const update = () => (this.#held ? this.#held.add(update) : show(this.model.get(`_${part}`)));
    this.model.on(`change:_${part}`, update);
    update();
  }

  #slot(part) {
    const slot = make(`div.fx-${part}`);
    this.#watch(part, (html) => {
      const focused = slot.contains(document.activeElement) ? document.activeElement : null;
      const wasActive = this.root.contains(document.activeElement);
      const typed = focused?.matches("input[data-do]") ? focused.value : null;
      slot.innerHTML = html;
      if (part === "dialog" && html && wasActive) {
        const first = slot.querySelector("[data-first], input") ?? slot.querySelector("[type=submit]");
        first.focus({ preventScroll: true });
        // In a narrow window, the top of the widget may be out of sight.
        slot.firstChild.scrollIntoView({ block: "nearest" });
      } else if (focused) {
        this.#refocus(slot, focused, typed);
      }
    });
    return slot;
  }

  // The focus must not fall to the notebook when its control is redrawn, nor typing be lost.
  #refocus(slot, old, typed) {
    const controls = [...slot.querySelectorAll("[data-do]:enabled")];
    const same = controls.find((each) => each.dataset.do === old.dataset.do);
    (same ?? this.root).focus({ preventScroll: true });
    if (same && typed !== null) {
      same.value = "";
      same.value = typed;
    }
  }

  // A control that is redrawn between press and release gets no click, so answers wait for that.
  #holdUntilRelease() {
    this.#held ??= new Set();
    const released = new AbortController();
    const catchUp = () => {
      const updates = this.#held ?? [];
      this.#held = null;
      updates.forEach((update) => update());
    };
    for (const type of ["pointerup", "pointercancel", "blur"]) {
      window.addEventListener(type, () => {
        released.abort();
        setTimeout(catchUp);
      }, { signal: released.signal });
    }
  }

  #isWaiting() {
    const [name, count] = this.model.get("_answered").split(":");
    return name === this.#name && Number(count) < this.#sent;
  }

  #askWhenQuiet() {
    clearTimeout(this.#timer);
    if (!this.model.get("_wanting")) return;
    this.#timer = setTimeout(() => this.#post({ do: ["painted"] }), QUIET_MILLISECONDS);
  }

  #listen() {
    const { root } = this;
    const commandOf = (element) => JSON.parse(element.dataset.do);
    root.addEventListener("pointerdown", ({ button, target }) => {
      if (!button && target.closest("button, svg [data-do]")) this.#holdUntilRelease();
    });
    root.addEventListener("click", ({ target }) => {
      const control = target.closest("[data-do]");
      if (!control || control.matches("form, select, input")) return;
      if (control.matches(".fx-site")) root.focus({ preventScroll: true });
      const command = commandOf(control);
      if (command[0] !== "copy") return this.send(command);
      const text = control.closest("form, .fx-panel").querySelector(".fx-copied");
      getSelection().selectAllChildren(text);
      navigator.clipboard?.writeText(text.textContent);
    });
    root.addEventListener("change", ({ target }) => {
      if (!target.dataset.do) return;
      this.send([...commandOf(target), target.value]);
      if (!target.matches("select")) return;
      // Python's answer sets it, so a choice that is refused does not stay on show.
      target.selectedIndex = Math.max(0, [...target.options].findIndex((each) => each.defaultSelected));
      root.focus({ preventScroll: true });
    });
    root.addEventListener("submit", (event) => {
      event.preventDefault();
      const values = [...event.target.querySelectorAll("input")].map((input) => input.value);
      this.send([...commandOf(event.target), ...values]);
    });
    const step = (by) => (this.list ? this.list.step(by) : this.send(["step", by]));
    const { send, camera, search } = this;
    listenForKeys(root, { send, step, camera, search, signal: this.#closed.signal });
  }
}

export default {
  render({ model, el }) {
    addStyleOnce(STYLE);
    const view = new View(model);
    el.classList.add("fx-host");
    el.append(view.root);
    return () => view.close();
  },
};
