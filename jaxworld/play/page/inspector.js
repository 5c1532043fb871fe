// The fields of one entity and of the world. The one that is being typed in is left alone.

import { byId, element, notify, offer, rebuild, say } from "./dom.js";
import { send } from "./link.js";

const entities = byId("entities");
const inputs = new Map();

entities.onchange = () => {
  send("inspect", { slot: Number(entities.value) });
  entities.blur();
};

export function showInspection({ slot, entities: listed, activity, fields }) {
  if (document.activeElement !== entities) {
    offer(entities, listed.map(([each, kind]) => [String(each), `${each}: ${kind}`]), String(slot));
  }
  say("activity", activity);
  rebuild(byId("fields"), [slot, fields.map(({ name }) => name)], () => {
    inputs.clear();
    return fields.flatMap((field, index) => {
      const isFirst = index > 0 && field.group !== fields[index - 1].group;
      return [...(isFirst ? [element("h3", { textContent: field.group })] : []), row(slot, field)];
    });
  });
  for (const { name, value } of fields) {
    const input = inputs.get(name);
    if (typeof value === "boolean") input.checked = value;
    else {
      input.defaultValue = value;
      if (document.activeElement !== input && input.value !== value) input.value = value;
    }
  }
}

function row(slot, { name, label, value }) {
  const input = element("input", { name, autocomplete: "off" });
  const edit = (value) => send("edit", { slot, field: name, value });
  if (typeof value === "boolean") {
    input.type = "checkbox";
    input.onchange = () => edit(Number(input.checked));
  } else {
    input.inputMode = "decimal";
    input.onfocus = () => {
      input.value += ""; // from now on it no longer follows its default
      input.select();
    };
    input.onblur = () => (input.value = input.defaultValue);
    input.onkeydown = ({ key }) => {
      if (key === "Enter") {
        const number = parse(input.value);
        if (!Number.isFinite(number)) return notify({ text: `${label} must be a number, such as 12.5`, bad: true });
        edit(number);
      }
      if (key === "Enter" || key === "Escape") input.blur();
    };
  }
  inputs.set(name, input);
  return element("label", { title: label }, element("span", { textContent: label }), input);
}

/** Takes a decimal comma, unless it could as well part thousands. */
function parse(text) {
  if (!text.trim() || /[1-9]\d*,\d{3}\s*$/.test(text)) return NaN;
  return Number(text.replace(",", ".").replace("\u2212", "-"));
}
