// Small helpers. Text from a model reaches the page only as textContent or as Python's markup.

export function make(selector, properties = {}, ...children) {
  const [name, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(name), properties);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

export function makeSvg(name, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

export function commandButton(label, title, command) {
  const button = make("button", { type: "button", title, ariaLabel: title }, label);
  button.dataset.do = JSON.stringify(command);
  return button;
}

export function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

export function addStyleOnce(text) {
  const sheets = document.querySelectorAll("style[data-fusion-explorer]");
  if ([...sheets].some((sheet) => sheet.textContent === text)) return;
  const sheet = make("style", { textContent: text });
  sheet.dataset.fusionExplorer = "";
  document.head.append(sheet);
}

export function download(name, data) {
  const href = URL.createObjectURL(new Blob([data]));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
