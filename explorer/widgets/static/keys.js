// Keys, while the widget has the focus.

const KEY_COMMANDS = {
  a: ["decide", "apply"],
  r: ["decide", "reject"],
  u: ["undo"],
  U: ["redo"],
  o: ["overview"],
  w: ["widen"],
  b: ["back"],
};

function isForNotebook(event) {
  const runsCell = event.key === "Enter" && event.shiftKey;
  return event.ctrlKey || event.metaKey || event.altKey || runsCell;
}

export function listenForKeys(root, { send, step, camera, search, signal }) {
  // Notebook 7 takes its shortcuts on the way down, before we could stop them.
  window.addEventListener("keydown", (event) => {
    root.toggleAttribute("data-lm-suppress-shortcuts", !isForNotebook(event));
  }, { capture: true, signal });
  const actions = {
    j: () => step(1),
    ArrowDown: () => step(1),
    k: () => step(-1),
    ArrowUp: () => step(-1),
    f: () => camera?.fit(),
    "+": () => camera?.zoom(1.25),
    "-": () => camera?.zoom(0.8),
    "/": () => search?.focus(),
  };
  root.addEventListener("keydown", (event) => {
    if (isForNotebook(event)) return;
    // No plain key reaches JupyterLab, where a slip such as X would cut the cell.
    event.stopPropagation();
    if (event.key === "Escape") {
      if (search && !root.querySelector("form")) search.value = "";
      root.focus({ preventScroll: true });
      return send(["dismiss"]);
    }
    if (event.target.closest("input, select") || root.querySelector("form")) return;
    // Shift alone chooses redo, so that Caps Lock changes nothing.
    const letter = event.shiftKey ? event.key.toUpperCase() : event.key.toLowerCase();
    const key = event.key.length === 1 ? letter : event.key;
    if (key in KEY_COMMANDS) send(KEY_COMMANDS[key]);
    else if (key in actions) actions[key]();
    else return;
    event.preventDefault();
  });
}
