// The side panels for players, saves and recordings, and stages.

import { byId, createElement, rebuildIfChanged, setOptions, setText } from "./dom.js";
import { send } from "./socket.js";

let status; // the server's last

export function showPanels(newStatus) {
  const newSave = status && newStatus.saves.find((name) => !status.saves.includes(name));
  status = newStatus;
  showPlayers();
  showTaskButtons();
  showFiles(newSave);
  showStages();
}

/** Creates a labelled menu. It shows what the server has, so it springs back until the server accepts a choice. */
function createMenu(label, name, onChoice) {
  const select = createElement("select", { name });
  select.onchange = () => {
    onChoice(select.value);
    select.blur();
    showPanels(status);
  };
  return createElement("label", { title: label }, createElement("span", { textContent: label }), select);
}

// Players

function showPlayers() {
  const rows = byId("players");
  rebuildIfChanged(rows, status.players.length, () => status.players.map((_, player) => createPlayerMenu(player)));
  const agentOptions = status.agents.map((name) => [name, `Agent: ${name}`]);
  status.players.forEach(({ tab, agent }, player) => {
    const select = rows.children[player].control;
    setOptions(select, [["", describeHuman(player, tab)], ...agentOptions], agent ?? "");
    select.disabled = !status.ready || Boolean(status.recording);
  });
  byId("new-tab").hidden = !status.can_join && status.players.every(({ tab }) => tab);
  Object.assign(byId("leave"), { hidden: !status.can_leave, disabled: status.changing });
}

function createPlayerMenu(player) {
  const setAgent = (agent) => send("agent", { player, agent: agent || null });
  return createMenu(`Player ${player + 1}`, `player ${player + 1}`, setAgent);
}

function describeHuman(player, hasTab) {
  if (player === status.player) return "You";
  return hasTab ? "Another tab" : "Nobody yet";
}

/** Also dims the hints for the keys that the checkbox turns off. */
function showTaskButtons() {
  const checkbox = byId("task-buttons");
  Object.assign(checkbox, { checked: status.task_buttons, disabled: !status.ready || Boolean(status.recording) });
  checkbox.parentNode.title = status.buttons.join(", ");
  for (const hint of document.querySelectorAll("[data-buttons]")) {
    const isInTask = hint.dataset.buttons.split(" ").some((button) => status.buttons.includes(button));
    hint.classList.toggle("off", status.task_buttons && !isInTask);
  }
}

byId("task-buttons").onchange = ({ target }) => send("task_buttons", { on: target.checked });

// Saves and recordings

function showFiles(newSave) {
  const hasSaves = status.saves.length > 0;
  const options = hasSaves ? status.saves.map((name) => [name, name]) : [["", "No saves of this world"]];
  setOptions(byId("saves"), options, newSave ?? byId("saves").value);
  byId("saves").disabled = !hasSaves;
  byId("load").disabled = !hasSaves;
  updateSaveButton();
  byId("record").textContent = status.recording ? "Stop" : "Record";
  byId("record-name").disabled = Boolean(status.recording);
  setText("folder", `In saves/ and recordings/ of ${status.folder}`);
}

const saveNameExists = () => Boolean(status?.saves.includes(byId("save-name").value.trim()));

function updateSaveButton() {
  byId("save").textContent = saveNameExists() ? "Replace" : "Save";
}

function onSubmit(formId, action) {
  byId(formId).onsubmit = (event) => {
    event.preventDefault();
    if (status) action();
    byId(formId).querySelector("input, select").blur();
  };
}

byId("save-name").oninput = updateSaveButton;
byId("saves").onchange = ({ target }) => target.blur();
onSubmit("save-form", () => send("save", { name: byId("save-name").value, overwrite: saveNameExists() }));
onSubmit("load-form", () => send("load", { name: byId("saves").value }));
onSubmit("record-form", () => {
  if (status.recording) send("stop");
  else send("record", { name: byId("record-name").value });
  byId("record-name").value = "";
});

// Stages

const isNetwork = (choice) => choice !== "rule" && choice !== "off";
const canChangeStages = () => status.ready && !status.changing;

function showStages() {
  const rows = byId("stages");
  const names = status.stages.map(({ name }) => name);
  rebuildIfChanged(rows, names, () =>
    names.map((name) => createMenu(name, name, (choice) => send("stages", { choices: { [name]: choice } }))),
  );
  status.stages.forEach((stage, index) => {
    const select = rows.children[index].control;
    setOptions(select, stage.choices.map((choice) => [choice, describeChoice(stage, choice)]), stage.choice);
    select.className = isNetwork(stage.choice) ? "network" : stage.choice;
    select.disabled = !canChangeStages();
    select.parentNode.classList.toggle("wide", stage.choices.some(isNetwork));
  });
  showPreset("all-rules", (stage) => (stage.choices.includes("rule") ? "rule" : "off"));
  showPreset("default-stages", (stage) => stage.default_choice);
}

function describeChoice(stage, choice) {
  if (!isNetwork(choice)) return choice;
  return `network: ${choice === "own" ? stage.own_network : choice}`;
}

/** Sets up a button that changes every stage to `choose(stage)`. */
function showPreset(buttonId, choose) {
  const choices = Object.fromEntries(status.stages.map((stage) => [stage.name, choose(stage)]));
  const isApplied = status.stages.every((stage) => stage.choice === choices[stage.name]);
  byId(buttonId).disabled = !canChangeStages() || isApplied;
  byId(buttonId).onclick = () => send("stages", { choices });
}
