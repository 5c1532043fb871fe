// The entry point. It also shows what surrounds the picture: the header, the banner, the counters and the timeline.

import { byId, createElement, rebuildIfChanged, setText, showNotice } from "./dom.js";
import { isPointerLocked, listenForInput } from "./input.js";
import { showInspection } from "./inspector.js";
import { showPanels } from "./panels.js";
import { meter, queueFrame } from "./screen.js";
import { connect, send } from "./socket.js";

const TICKS_PER_SECOND = 35;
const REWIND_SPEED = 2; // while Backspace is held, relative to normal play

const viewButtons = [...byId("views").children];
const timeline = byId("timeline");
let status = null; // the server's last status, or null without a connection
let view = "rgb";
let paused = false; // it changes before the server confirms, so that quick presses of P each count
let rewind = null; // while Backspace is held: { wasPaused, timer }
let draggedPosition = null; // while the timeline is being dragged
let dismissedWarnings = "";

// Showing the server's messages

function showStatus(newStatus) {
  if (newStatus.paused !== status?.paused) paused = newStatus.paused;
  status = newStatus;
  document.title = `${status.world} · jaxworld`;
  setText("world", status.world);
  Object.assign(byId("description"), { textContent: status.description, title: status.description });
  setText("busy", status.busy.join(", "));
  setText("recording", status.recording && `recording ${status.recording}`);
  setText("seat", status.player === null ? "Watching" : `Player ${status.player + 1} of ${status.players.length}`);
  byId("pause").firstChild.textContent = status.paused ? "Resume " : "Pause ";
  showAlerts();
  showPanels(status);
  showBanner();
}

function showAlerts() {
  const stillRunning = status.ready ? "\nThe last world that loaded is still running." : "";
  setText("problem", status.problem && status.problem + stillRunning);
  setText("view-problem", status.view_problem && `There is no ${status.view} view: ${status.view_problem}`);
  const warnings = status.warnings.join("\n");
  const hasNewWarnings = warnings && warnings !== dismissedWarnings;
  setText("warnings", hasNewWarnings ? `${warnings}\nClick to dismiss.` : "");
}

/** Returns the message over the picture, if any. A slim one sits at the top, out of the picture's way. */
function chooseBanner() {
  if (!status) {
    const text = "This page keeps trying. If jaxworld play was started again, open its new address.";
    return { title: "Not connected", text };
  }
  if (!status.ready && status.problem) return { title: "The world did not start", text: "Fix its file and save it." };
  if (!status.ready) {
    return { title: "Compiling the world", text: "A whole map can take a minute. The next time is quicker." };
  }
  if (status.player === null) {
    const joining = status.can_join ? "Joining restarts the episode." : "This world has no start for another.";
    return { title: "Every player has a tab", text: `You are watching player 1. ${joining}`, slim: !status.can_join };
  }
  const { agent } = status.players[status.player];
  if (meter.header?.ended && !rewind && !agent) {
    const title = `${meter.header.ending}, with a return of ${meter.header.return}`;
    return { title, text: "Press R to restart, or hold Backspace to rewind." };
  }
  if (status.paused) return { title: "Paused", text: "P resumes", slim: true };
  if (agent) return { title: `Watching ${agent}`, text: "Choose “You” under Players to take over", slim: true };
  if (status.waiting) {
    const text = isPointerLocked() ? "Esc frees the mouse" : "Click the picture to give it the mouse";
    return { title: "Waiting for your first key", text, slim: true };
  }
  if (isPointerLocked()) return {};
  return { title: "Click to play", text: "The picture takes the mouse, and Esc frees it", slim: true };
}

function showBanner() {
  const { title, text, slim } = chooseBanner();
  setText("banner-title", title);
  setText("banner-text", text);
  Object.assign(byId("banner"), { hidden: !title, className: slim ? "slim" : "" });
  byId("join").hidden = !(status?.ready && status.can_join && status.player === null);
  byId("join").disabled = Boolean(status?.changing);
}

function showFrameHeader(header) {
  for (const name of ["health", "return", "tick"]) setText(name, String(header[name]));
  rebuildIfChanged(byId("rewards"), header.rewards, () =>
    header.rewards.map(([, amount]) =>
      createElement("span", { textContent: amount, className: Number(amount) < 0 ? "negative" : "" }),
    ),
  );
  if (draggedPosition === null) Object.assign(timeline, { max: header.behind + header.ahead, value: header.behind });
  byId("offset").value = header.ahead ? `−${(header.ahead / TICKS_PER_SECOND).toFixed(1)} s` : "now";
  showBanner();
}

function showDisconnected() {
  status = null;
  for (const id of ["busy", "recording", "seat"]) setText(id, "");
  showBanner();
}

function startTickRateCounter() {
  let previous = null;
  setInterval(() => {
    const current = meter.header && { ticks: meter.header.played, seconds: performance.now() / 1000 };
    if (previous && current.ticks >= previous.ticks) {
      const rate = (current.ticks - previous.ticks) / (current.seconds - previous.seconds);
      setText("rate", rate.toFixed(0));
    }
    previous = current;
  }, 2000);
}

function startBusyTimer() {
  let seconds = 0;
  setInterval(() => {
    seconds = status?.busy.length ? seconds + 1 : 0;
    byId("busy").dataset.waited = seconds > 1 ? ` · ${seconds} s` : "";
  }, 1000);
}

// Acting on the user's input

function setView(newView) {
  view = newView;
  for (const button of viewButtons) button.setAttribute("aria-pressed", button.dataset.view === view);
  send("view", { view });
}

function nextView() {
  const index = viewButtons.findIndex((button) => button.dataset.view === view);
  setView(viewButtons[(index + 1) % viewButtons.length].dataset.view);
}

function setPaused(on) {
  paused = on;
  send("pause", { on });
}

function step() {
  paused = true; // as the server will be
  send("step");
}

function seek(ticks) {
  paused = true; // as the server will be
  send("seek", { ticks });
}

function startRewind() {
  rewind ??= { wasPaused: paused, timer: setInterval(() => seek(-REWIND_SPEED), 1000 / TICKS_PER_SECOND) };
  seek(-REWIND_SPEED);
}

function stopRewind() {
  if (!rewind) return;
  clearInterval(rewind.timer);
  setPaused(rewind.wasPaused);
  rewind = null;
}

const shortcuts = {
  KeyP: { press: () => setPaused(!paused) },
  Period: { press: step, repeats: true },
  Comma: { press: () => seek(-1), repeats: true },
  KeyR: { press: () => send("restart") },
  KeyV: { press: nextView },
  Backspace: { press: startRewind, release: stopRewind },
};

byId("pause").onclick = shortcuts.KeyP.press;
byId("step").onclick = shortcuts.Period.press;
byId("back").onclick = shortcuts.Comma.press;
byId("restart").onclick = shortcuts.KeyR.press;
for (const button of viewButtons) button.onclick = () => setView(button.dataset.view);
byId("join").onclick = () => send("join");
byId("leave").onclick = () => send("leave");
byId("new-tab").href = location.href;
byId("warnings").onclick = () => {
  dismissedWarnings = status?.warnings.join("\n");
  setText("warnings", "");
};
timeline.oninput = () => {
  seek(timeline.valueAsNumber - (draggedPosition ?? meter.header.behind));
  draggedPosition = timeline.valueAsNumber;
};
for (const event of ["change", "blur"]) {
  timeline.addEventListener(event, () => {
    draggedPosition = null;
  });
}
document.addEventListener("pointerlockchange", showBanner);

// Starting

listenForInput(shortcuts);
startTickRateCounter();
startBusyTimer();
setView(view);
connect({
  open: () => setView(view),
  status: showStatus,
  inspection: showInspection,
  notice: (message) => showNotice(message.text, message.is_error),
  frame: (header, pixels) => queueFrame(header, pixels, status ?? {}, showFrameHeader),
  close: showDisconnected,
});
