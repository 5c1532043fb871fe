// Joins the parts, and shows what surrounds the picture: the header, the curtain and the timeline.

import { byId, element, notify, rebuild, say } from "./dom.js";
import { isLocked, listen } from "./input.js";
import { showInspection } from "./inspector.js";
import { connect, send } from "./link.js";
import { showPanels } from "./panels.js";
import { meter, queueFrame } from "./screen.js";

const TICKS_A_SECOND = 35;
const REWIND_TICKS = 2; // for each tick's time that Backspace is held

const viewButtons = [...byId("views").children];
const timeline = byId("timeline");
let status = null; // null without a connection
let view = "rgb";
let paused = false; // ahead of the server's word, so that quick presses each count
let rewinding = null;
let dragged = null; // where the timeline has been dragged to
let dismissed = "";

function showStatus(news) {
  if (news.paused !== status?.paused) paused = news.paused;
  status = news;
  document.title = `${status.world} · jaxworld`;
  say("world", status.world);
  Object.assign(byId("description"), { textContent: status.description, title: status.description });
  say("busy", status.busy.join(", "));
  say("recording", status.recording && `recording ${status.recording}`);
  say("seat", status.player === null ? "Watching" : `Player ${status.player + 1} of ${status.players.length}`);
  say("problem", status.problem && status.problem + (status.ready ? "\nThe last world that loaded is still running." : ""));
  say("view-problem", status.view_problem && `There is no ${status.view} view: ${status.view_problem}`);
  const warnings = status.warnings.join("\n");
  say("warnings", warnings !== dismissed && warnings && `${warnings}\nClick to dismiss.`);
  byId("pause").firstChild.textContent = status.paused ? "Resume " : "Pause ";
  showPanels(status);
  showCurtain();
}

/** A title, a line, and whether they keep out of the picture's way. */
function curtain() {
  if (!status) return ["Not connected", "This page keeps trying. If jaxworld play was started again, open its new address."];
  if (!status.ready && status.problem) return ["The world did not start", "Mend its file and save it."];
  if (!status.ready) return ["Compiling the world", "A whole map can take a minute. The next time is quicker."];
  if (status.player === null) {
    const joining = status.can_join ? "Joining restarts the episode." : "This world has no start for another.";
    return ["Every player has a tab", `You are watching player 1. ${joining}`, !status.can_join];
  }
  const { agent } = status.players[status.player];
  if (meter.header?.ended && !rewinding && !agent) {
    return [`${meter.header.ending}, with a return of ${meter.header.return}`, "Press R to restart, or hold Backspace to rewind."];
  }
  if (status.paused) return ["Paused", "P resumes", true];
  if (agent) return [`Watching ${agent}`, "Choose “You” under Players to take over", true];
  if (status.waiting) return ["Waiting for your first key", "Click the picture to give it the mouse", true];
  return isLocked() ? [] : ["Click to play", "The picture takes the mouse, and Esc frees it", true];
}

function showCurtain() {
  const [title, text, isSlim] = curtain();
  say("curtain-title", title);
  say("curtain-text", text);
  Object.assign(byId("curtain"), { hidden: !title, className: isSlim ? "slim" : "" });
  byId("join").hidden = !(status?.ready && status.can_join && status.player === null);
  byId("join").disabled = Boolean(status?.changing);
}

function showFigures(header) {
  for (const name of ["health", "return", "tick"]) say(name, String(header[name]));
  rebuild(byId("rewards"), header.rewards, () =>
    header.rewards.map(([, amount]) => element("span", { textContent: amount, className: amount < 0 ? "loss" : "" })),
  );
  if (dragged === null) Object.assign(timeline, { max: header.behind + header.ahead, value: header.behind });
  byId("offset").value = header.ahead ? `−${(header.ahead / TICKS_A_SECOND).toFixed(1)} s` : "now";
  showCurtain();
}

let counted = null;
setInterval(() => {
  const now = meter.header && { played: meter.header.played, time: performance.now() };
  if (counted && now.played >= counted.played) {
    say("rate", ((1000 * (now.played - counted.played)) / (now.time - counted.time)).toFixed(0));
  }
  counted = now;
}, 2000);

let waited = 0;
setInterval(() => {
  waited = status?.busy.length ? waited + 1 : 0;
  byId("busy").dataset.waited = waited > 1 ? ` · ${waited} s` : "";
}, 1000);

function chooseView(chosen) {
  view = chosen;
  viewButtons.forEach((button) => button.setAttribute("aria-pressed", button.dataset.view === view));
  send("view", { view });
}

function nextView() {
  const index = viewButtons.findIndex((button) => button.dataset.view === view);
  chooseView(viewButtons[(index + 1) % viewButtons.length].dataset.view);
}

function pause(on) {
  paused = on;
  send("pause", { on });
}

/** For what the server does only to a paused game. */
function still(type, rest) {
  paused = true;
  send(type, rest);
}

const commands = {
  KeyP: { press: () => pause(!paused) },
  Period: { press: () => still("step"), repeats: true },
  Comma: { press: () => still("seek", { ticks: -1 }), repeats: true },
  KeyR: { press: () => send("restart") },
  KeyV: { press: nextView },
  Backspace: {
    press() {
      const rewind = () => still("seek", { ticks: -REWIND_TICKS });
      rewinding ??= { wasPaused: paused, timer: setInterval(rewind, 1000 / TICKS_A_SECOND) };
      rewind();
    },
    release() {
      if (!rewinding) return;
      clearInterval(rewinding.timer);
      pause(rewinding.wasPaused);
      rewinding = null;
    },
  },
};

for (const [id, code] of Object.entries({ pause: "KeyP", step: "Period", back: "Comma", restart: "KeyR" })) {
  byId(id).onclick = commands[code].press;
}
viewButtons.forEach((button) => (button.onclick = () => chooseView(button.dataset.view)));
byId("join").onclick = () => send("join");
byId("leave").onclick = () => send("leave");
byId("new-tab").href = location.href;
byId("warnings").onclick = () => {
  dismissed = status?.warnings.join("\n");
  say("warnings", "");
};
timeline.oninput = () => {
  still("seek", { ticks: timeline.valueAsNumber - (dragged ?? meter.header.behind) });
  dragged = timeline.valueAsNumber;
};
timeline.onchange = timeline.onblur = () => (dragged = null);
document.addEventListener("pointerlockchange", showCurtain);

listen(commands);
chooseView(view);
connect({
  open: () => chooseView(view),
  status: showStatus,
  inspection: showInspection,
  notice: notify,
  frame: (header, pixels) => queueFrame(header, pixels, status ?? {}, showFigures),
  closed() {
    status = null;
    for (const id of ["busy", "recording", "seat"]) say(id, "");
    showCurtain();
  },
});
