// The whole model from left to right: a tick for every site, and a window for the current view.
import { make, makeSvg } from "./dom.js";

const LENGTH = 1000;
const SNAP_PIXELS = 5;

export class Strip {
  #ticks = makeSvg("g", {});
  #window = makeSvg("rect", { class: "fx-window", y: 0, height: 20 });
  #cursor = makeSvg("path", { class: "fx-cursor" });

  constructor(sites, send) {
    this.sites = sites;
    const svg = makeSvg("svg", { viewBox: `0 0 ${LENGTH} 20`, preserveAspectRatio: "none" });
    svg.append(this.#window, this.#ticks, this.#cursor);
    this.element = make("div.fx-strip", { title: "The whole model: click to go there" }, svg);
    this.element.onclick = (event) => {
      const { left, width } = svg.getBoundingClientRect();
      const position = (event.clientX - left) / width;
      const gaps = sites.positions.map((each) => Math.abs(each - position) * width);
      const nearest = gaps.reduce((best, gap, at) => (gap < gaps[best] ? at : best), 0);
      const isOnSite = gaps[nearest] <= SNAP_PIXELS;
      send(isOnSite ? ["select_site", sites.ids[nearest]] : ["go_to_position", position]);
    };
  }

  setStates({ digits }) {
    const { states, positions, verdicts } = this.sites;
    const places = states.map(() => new Set());
    positions.forEach((position, at) => places[digits[at]].add(Math.round(position * LENGTH)));
    const isVerdict = new Set(verdicts);
    this.#ticks.replaceChildren(...states.flatMap(([state], at) => {
      // A look-alike is a stub, and a decided site is half as tall as an undecided one.
      const height = state === "lookalike" ? 3 : isVerdict.has(at) ? 14 : 7;
      const d = [...places[at]].map((x) => `M${x} 17v-${height}`).join("");
      return d ? makeSvg("path", { class: `s-${state}`, d }) : [];
    }));
  }

  setPlace({ site, span: [start, end] }) {
    const width = Math.max((end - start) * LENGTH, 10);
    this.#window.setAttribute("x", ((start + end) * LENGTH - width) / 2);
    this.#window.setAttribute("width", width);
    const position = this.sites.positions[this.sites.ids.indexOf(site)];
    this.#cursor.setAttribute("d", position === undefined ? "" : `M${Math.round(position * LENGTH)} 0v20`);
  }
}
