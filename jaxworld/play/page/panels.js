// Players, stages, saves and recordings.

import { byId, element, offer, rebuild, say } from "./dom.js";
import { send } from "./link.js";

let status;

export function showPanels(news) {
  const added = news.saves.find((name) => status && !status.saves.includes(name));
  status = news;
  showPlayers();
  showStages();
  const saves = status.saves.length ? status.saves.map((name) => [name, name]) : [["", "No saves of this world"]];
  offer(byId("saves"), saves, added ?? byId("saves").value);
  byId("saves").disabled = byId("load").disabled = !status.saves.length;
  labelSave();
  byId("record").textContent = status.recording ? "Stop" : "Record";
  byId("record-name").disabled = Boolean(status.recording);
  say("folder", `In saves/ and recordings/ of ${status.folder}`);
}

/** The menu shows what the server has, so it springs back until a choice is granted. */
function menu(label, name, choose) {
  const select = element("select", { name });
  select.onchange = () => {
    choose(select.value);
    select.blur();
    showPanels(status);
  };
  return element("label", { title: label }, element("span", { textContent: label }), select);
}

function showPlayers() {
  const rows = byId("players");
  rebuild(rows, status.players.length, () =>
    status.players.map((_, player) =>
      menu(`Player ${player + 1}`, `player ${player + 1}`, (agent) => send("agent", { player, agent: agent || null })),
    ),
  );
  status.players.forEach(({ tab, agent }, player) => {
    const person = player === status.player ? "You" : tab ? "Another tab" : "Nobody yet";
    const select = rows.children[player].control;
    offer(select, [["", person], ...status.agents.map((name) => [name, `Agent: ${name}`])], agent ?? "");
    select.disabled = !status.ready || Boolean(status.recording);
  });
  byId("new-tab").hidden = !status.can_join && status.players.every(({ tab }) => tab);
  Object.assign(byId("leave"), { hidden: !status.can_leave, disabled: status.changing });
  const only = byId("task-buttons");
  Object.assign(only, { checked: status.task_buttons, disabled: !status.ready || Boolean(status.recording) });
  only.parentNode.title = status.buttons.join(", ");
  for (const key of document.querySelectorAll("[data-buttons]")) {
    const isTasks = key.dataset.buttons.split(" ").some((button) => status.buttons.includes(button));
    key.classList.toggle("off", status.task_buttons && !isTasks);
  }
}

function showStages() {
  const rows = byId("stages");
  const isLocked = !status.ready || status.changing;
  rebuild(rows, status.stages.map(({ name }) => name), () =>
    status.stages.map(({ name }) => menu(name, name, (choice) => send("stages", { choices: { [name]: choice } }))),
  );
  const isNetwork = (choice) => choice !== "rule" && choice !== "off";
  status.stages.forEach(({ choice, offers, own }, index) => {
    const label = (each) => (isNetwork(each) ? `network: ${each === "own" ? own : each}` : each);
    const select = rows.children[index].control;
    offer(select, offers.map((each) => [each, label(each)]), choice);
    Object.assign(select, { className: isNetwork(choice) ? "network" : choice, disabled: isLocked });
    select.parentNode.classList.toggle("wide", offers.some(isNetwork));
  });
  const presets = {
    "all-rules": ({ offers }) => (offers.includes("rule") ? "rule" : "off"),
    "as-made": ({ first }) => first,
  };
  for (const [id, pick] of Object.entries(presets)) {
    const choices = Object.fromEntries(status.stages.map((stage) => [stage.name, pick(stage)]));
    byId(id).disabled = isLocked || status.stages.every((stage) => stage.choice === pick(stage));
    byId(id).onclick = () => send("stages", { choices });
  }
}

const replacesSave = () => Boolean(status?.saves.includes(byId("save-name").value.trim()));

function labelSave() {
  byId("save").textContent = replacesSave() ? "Replace" : "Save";
}

function onSubmit(id, act) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    if (status) act();
    byId(id).querySelector("input, select").blur();
  };
}

byId("save-name").oninput = labelSave;
byId("saves").onchange = ({ target }) => target.blur();
byId("task-buttons").onchange = ({ target }) => send("task_buttons", { on: target.checked });
onSubmit("save-form", () => send("save", { name: byId("save-name").value, overwrite: replacesSave() }));
onSubmit("load-form", () => send("load", { name: byId("saves").value }));
onSubmit("record-form", () => {
  if (status.recording) send("stop");
  else send("record", { name: byId("record-name").value });
  byId("record-name").value = "";
});
