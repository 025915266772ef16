// The site list. Only the rows in sight exist in the page, so its length does not matter.
import { clamp, commandButton, make } from "./dom.js";

const ROW = 24;
const SPARE_ROWS = 6;

export class SiteList {
  #hidden = new Set(["lookalike"]);
  #closed = new Set();
  #rows = [];
  #digits = "";
  #missed = new Set();
  #selected = -1;
  #top = 0;
  #height = 600;
  #chips = make("div.fx-chips");
  #text = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter sites" });
  #only = make("select", { ariaLabel: "Show" });
  #sheet = make("div.fx-sheet");
  #scroller = make("div.fx-scroller", { role: "listbox", ariaLabel: "Sites" }, this.#sheet);

  constructor(sites, send) {
    this.sites = sites;
    this.send = send;
    this.odd = new Set(sites.odd);
    const decided = (at) => Number(this.#digits[at]) !== sites.verdicts[at];
    this.filters = {
      all: () => true,
      undecided: (at) => !decided(at),
      decided,
      odd: (at) => this.odd.has(at),
      missed: (at) => this.#missed.has(at),
    };
    this.#only.append(...Object.keys(this.filters).map((name) => new Option(name)));
    this.#text.oninput = this.#only.onchange = () => this.#rebuild();
    this.#scroller.onscroll = () => {
      this.#top = this.#scroller.scrollTop;
      this.#draw();
    };
    const filters = make("div.fx-row", {}, this.#text, this.#only);
    this.element = make("div.fx-sites", {}, filters, this.#chips, this.#scroller);
    this.observer = new ResizeObserver(([{ contentRect }]) => {
      const grew = contentRect.height > this.#height;
      this.#height = contentRect.height || this.#height;
      if (grew) this.#draw();
    });
    this.observer.observe(this.#scroller);
  }

  setStates({ digits, missed }) {
    this.#digits = digits;
    this.#missed = new Set(missed);
    this.#only.lastChild.hidden = !missed;
    if (!missed && this.#only.value === "missed") this.#only.value = "all";
    this.#rebuild();
  }

  setPlace({ site }) {
    const at = this.sites.ids.indexOf(site);
    if (at === this.#selected) return;
    this.#selected = at;
    const place = this.#rows.findIndex((row) => row.at === at) * ROW;
    const top = Math.max(0, clamp(this.#top, place + 2 * ROW - this.#height, place - ROW));
    if (place >= 0 && top !== this.#top) this.#scroller.scrollTop = this.#top = top;
    this.#draw();
  }

  // The next site in the list as filtered, even if the selected one has just dropped out of it.
  step(by) {
    const order = this.sites.families.flatMap(([, members]) => members);
    const listed = new Set(this.#rows.map((row) => row.at));
    const start = this.#selected < 0 && by < 0 ? 0 : order.indexOf(this.#selected);
    for (let count = 1; count <= order.length; count++) {
      const at = order.at((start + by * count) % order.length);
      if (!listed.has(at)) continue;
      this.setPlace({ site: this.sites.ids[at] });
      return this.send(["select_site", this.sites.ids[at]]);
    }
  }

  #rebuild() {
    const { families, verdicts, states, names, ids } = this.sites;
    const words = this.#text.value.trim().toLowerCase();
    const passes = this.filters[this.#only.value];
    this.#rows = families.flatMap(([title, members, label], family) => {
      const named = (at) => `${title} ${names[at]} ${ids[at]}`.toLowerCase().includes(words);
      const listed = members.filter((at) =>
        !this.#hidden.has(states[verdicts[at]][0]) && passes(at) && (!words || named(at)));
      if (!listed.length) return [];
      if (members.length === 1) return [{ at: members[0], label }];
      const items = this.#closed.has(family) ? [] : listed.map((at) => ({ at }));
      return [{ family, title, listed }, ...items];
    });
    this.#sheet.style.height = `${this.#rows.length * ROW}px`;
    this.#drawChips();
    this.#draw();
  }

  #drawChips() {
    const { verdicts, states } = this.sites;
    const counts = states.map(() => 0);
    verdicts.forEach((verdict, at) => {
      counts[verdict]++;
      if (Number(this.#digits[at]) !== verdict) counts[this.#digits[at]]++;
    });
    const isVerdict = new Set(verdicts);
    this.#chips.replaceChildren(...states.flatMap(([state, sign, text], at) => {
      if (!counts[at]) return [];
      const label = `${sign} ${counts[at].toLocaleString("en")} ${text}`;
      if (!isVerdict.has(at)) return make(`span.fx-badge.s-${state}`, {}, label);
      return make(`button.fx-badge.s-${state}`, {
        type: "button",
        title: "Show or hide these",
        ariaPressed: String(!this.#hidden.has(state)),
        onclick: () => this.#toggle(this.#hidden, state),
      }, label);
    }));
  }

  #toggle(set, item) {
    if (!set.delete(item)) set.add(item);
    this.element.closest(".fx").focus({ preventScroll: true });
    this.#rebuild();
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.#top / ROW) - SPARE_ROWS);
    const rows = this.#rows.slice(first, first + Math.ceil(this.#height / ROW) + 2 * SPARE_ROWS);
    this.#sheet.style.paddingTop = `${first * ROW}px`;
    this.#sheet.replaceChildren(...rows.map((row) => row.listed ? this.#family(row) : this.#site(row)));
  }

  #family({ family, title, listed }) {
    const ids = listed.map((at) => this.sites.ids[at]);
    const verdict = this.sites.states[this.sites.verdicts[listed[0]]][0];
    const onclick = () => this.#toggle(this.#closed, family);
    const action = (sign, name) => make("button", {
      type: "button",
      title: `${name} these ${ids.length}`,
      ariaLabel: `${name} these ${ids.length}`,
      onclick: () => this.send(["decide", name.toLowerCase(), ids]),
    }, sign);
    const actions = verdict === "lookalike" ? []
      : [verdict === "fused" ? action("↓", "Lower") : action("✓", "Apply"), action("✕", "Reject")];
    const label = `${this.#closed.has(family) ? "▸" : "▾"} ${title}`;
    return make("div.fx-family", {}, make("span", { title, onclick }, label), ...actions);
  }

  #site({ at, label }) {
    const [state, sign, text] = this.sites.states[this.#digits[at]];
    const id = this.sites.ids[at];
    const row = commandButton("", `${id} (${text})`, ["select_site", id]);
    const flags = [this.odd.has(at) && "odd", this.#missed.has(at) && "missed"].filter(Boolean);
    Object.assign(row, { className: label ? "fx-site fx-alone" : "fx-site", role: "option", tabIndex: -1 });
    row.ariaSelected = String(at === this.#selected);
    row.append(
      make(`span.fx-sign.s-${state}`, {}, sign),
      ...(label ? [make("b", {}, label)] : []),
      make("span.fx-tail", {}, make("bdi", {}, this.sites.names[at])),
      ...flags.map((flag) => make("span.fx-flag", {}, flag)),
    );
    return row;
  }
}
