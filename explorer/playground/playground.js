// The editor and the gallery. STYLE, make and addStyleOnce come from the widgets' preamble.

const PAUSE_MILLISECONDS = 120;

function render({ model, el }) {
  addStyleOnce(STYLE);
  const gallery = model.get("_gallery");
  const watch = (name, show) => {
    model.on(`change:${name}`, () => show(model.get(name)));
    show(model.get(name));
  };
  const slot = (part) => {
    const element = make(`div.fx-play-${part}`);
    watch(`_${part}`, (html) => (element.innerHTML = html));
    return element;
  };
  const send = (name, value) => {
    model.set(name, value);
    model.save_changes();
  };

  const editor = make("textarea", { ariaLabel: "ONNX text", spellcheck: false, wrap: "off" });
  const numbers = make("div.fx-play-numbers", { ariaHidden: "true" });
  // The last choice keeps what was typed, so that a look at the gallery loses nothing.
  const own = make("option", { hidden: true }, "Your own graph");
  const choices = gallery.map(([title, value]) => make("option", { value }, title));
  const picker = make("select", { ariaLabel: "Gallery" }, ...choices, own);
  let timer = null;

  const follow = () => {
    const text = editor.value;
    if (!gallery.some(([, each]) => each === text)) Object.assign(own, { value: text, hidden: false });
    picker.value = text;
    const lines = text.split("\n");
    editor.rows = lines.length;
    numbers.replaceChildren(...lines.map((_, at) =>
      make(at + 1 === model.get("_line") ? "div.fx-play-fault" : "div", {}, at + 1)));
  };
  const sendText = () => {
    clearTimeout(timer);
    send("text", editor.value);
  };
  watch("text", (text) => {
    if (editor.value !== text) editor.value = text;
    follow();
  });
  watch("_line", follow);
  editor.oninput = () => {
    follow();
    clearTimeout(timer);
    timer = setTimeout(sendText, PAUSE_MILLISECONDS);
  };
  picker.onchange = () => {
    editor.value = picker.value;
    sendText();
  };

  const error = Object.assign(slot("error"), { role: "alert" });
  const source = make("div.fx-play-source", {}, make("div.fx-play-editor", {}, numbers, editor), error);
  const menu = make("label", {}, make("span", {}, "Gallery"), picker);
  const bar = make("div.fx-play-bar", {}, ...(gallery.length ? [menu] : []), slot("story"));
  const body = make("div.fx-play-body", {}, source, slot("graph"));
  const root = make("div.fx.fx-play", { tabIndex: -1 }, bar, body, slot("report"));
  root.onclick = ({ target }) => target.dataset.guess && send("guess", target.dataset.guess);
  // JupyterLab would take plain keys as commands, and Ctrl+Z as an undo in the notebook.
  root.dataset.lmSuppressShortcuts = "true";
  root.onkeydown = (event) => event.stopPropagation();
  el.classList.add("fx-host");
  el.append(root);
  return () => clearTimeout(timer);
}

export default { render };
