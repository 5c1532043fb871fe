// Everything that the server says reaches the page through textContent or a property, and never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Hides the element while it has no text. */
export function say(id, text) {
  const target = byId(id);
  if (target.textContent !== (text || "")) target.textContent = text || "";
  target.hidden = !text;
}

const built = new WeakMap();

/** Makes the children again only when `from` has changed, so that focus and open menus survive an update. */
export function rebuild(parent, from, make) {
  const signature = JSON.stringify(from);
  if (built.get(parent) === signature) return;
  built.set(parent, signature);
  parent.replaceChildren(...make());
}

/** `options` are pairs of a value and its label. */
export function offer(select, options, chosen) {
  rebuild(select, options, () => options.map(([value, label]) => new Option(label, value)));
  if (options.some(([value]) => value === chosen) && select.value !== chosen) select.value = chosen;
}

const MOST_NOTICES = 4;

export function notify({ text, bad }) {
  const notices = byId("notices");
  const notice = element("p", { textContent: text, className: bad ? "bad" : "" });
  notices.append(notice);
  if (notices.children.length > MOST_NOTICES) notices.firstChild.remove();
  setTimeout(() => notice.remove(), bad ? 10000 : 4000);
}
