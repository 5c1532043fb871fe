// The inspector panel: the fields of one entity and of the world. Updates skip the field that is being typed in.

import { byId, createElement, rebuildIfChanged, setOptions, setText, showNotice } from "./dom.js";
import { send } from "./socket.js";

const entityMenu = byId("entities");
const inputs = new Map(); // by the field's name

entityMenu.onchange = () => {
  send("inspect", { slot: Number(entityMenu.value) });
  entityMenu.blur();
};

export function showInspection({ slot, entities, activity, fields }) {
  if (document.activeElement !== entityMenu) {
    const options = entities.map(([entitySlot, kind]) => [String(entitySlot), `${entitySlot}: ${kind}`]);
    setOptions(entityMenu, options, String(slot));
  }
  setText("activity", activity);
  rebuildIfChanged(byId("fields"), [slot, fields.map(({ name }) => name)], () => createRows(slot, fields));
  for (const { name, value } of fields) {
    const input = inputs.get(name);
    if (typeof value === "boolean") {
      input.checked = value;
    } else {
      input.defaultValue = value; // the server's latest value, which comes back when the input loses the focus
      if (document.activeElement !== input && input.value !== value) input.value = value;
    }
  }
}

function createRows(slot, fields) {
  inputs.clear();
  const rows = [];
  fields.forEach(({ name, group, label, value }, index) => {
    if (index > 0 && group !== fields[index - 1].group) rows.push(createElement("h3", { textContent: group }));
    const sendEdit = (number) => send("edit", { slot, field: name, value: number });
    const input = typeof value === "boolean" ? createCheckbox(sendEdit) : createNumberInput(label, sendEdit);
    input.name = name;
    inputs.set(name, input);
    rows.push(createElement("label", { title: label }, createElement("span", { textContent: label }), input));
  });
  return rows;
}

function createCheckbox(sendEdit) {
  const input = createElement("input", { type: "checkbox", autocomplete: "off" });
  input.onchange = () => sendEdit(Number(input.checked));
  return input;
}

function createNumberInput(label, sendEdit) {
  const input = createElement("input", { inputMode: "decimal", autocomplete: "off" });
  input.onfocus = () => {
    input.value += ""; // once its value has been assigned, an input no longer follows its default
    input.select();
  };
  input.onblur = () => {
    input.value = input.defaultValue;
  };
  input.onkeydown = ({ key }) => {
    if (key === "Enter") {
      const number = parseNumber(input.value);
      if (!Number.isFinite(number)) {
        showNotice(`${label} must be a number, such as 12.5`, true);
        return;
      }
      sendEdit(number);
    }
    if (key === "Enter" || key === "Escape") input.blur();
  };
  return input;
}

/** Accepts a decimal comma, unless it could also be a thousands separator. */
function parseNumber(text) {
  if (!text.trim() || /[1-9]\d*,\d{3}\s*$/.test(text)) return NaN;
  return Number(text.replace(",", ".").replace("\u2212", "-"));
}
