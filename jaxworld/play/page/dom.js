// DOM helpers. Text from the server reaches the page only through textContent or a property, and never as markup.

const MAX_NOTICES = 4;
const NOTICE_MILLISECONDS = 4000;
const ERROR_MILLISECONDS = 10000;

const signatures = new WeakMap(); // what each parent's children were last built from

export const byId = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Sets an element's text, and hides the element while it has none. */
export function setText(id, text) {
  const element = byId(id);
  if (element.textContent !== (text || "")) element.textContent = text || "";
  element.hidden = !text;
}

/** Replaces the children only when `data` has changed, so that the focus and open menus survive an update. */
export function rebuildIfChanged(parent, data, createChildren) {
  const signature = JSON.stringify(data);
  if (signatures.get(parent) === signature) return;
  signatures.set(parent, signature);
  parent.replaceChildren(...createChildren());
}

/** Fills a menu. `options` are pairs of a value and its label. */
export function setOptions(select, options, selected) {
  rebuildIfChanged(select, options, () => options.map(([value, label]) => new Option(label, value)));
  if (options.some(([value]) => value === selected) && select.value !== selected) select.value = selected;
}

/** Shows a message for a few seconds. */
export function showNotice(text, isError = false) {
  const notices = byId("notices");
  const notice = createElement("p", { textContent: text, className: isError ? "error" : "" });
  notices.append(notice);
  if (notices.children.length > MAX_NOTICES) notices.firstChild.remove();
  setTimeout(() => notice.remove(), isError ? ERROR_MILLISECONDS : NOTICE_MILLISECONDS);
}
