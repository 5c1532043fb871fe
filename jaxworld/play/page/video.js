// The entry point of the page that plays a video model.

import { byId, setText, showNotice } from "./dom.js";
import { isPointerLocked, listenForInput } from "./input.js";
import { queueFrame } from "./screen.js";
import { connect, send } from "./socket.js";

let status = null; // the server's last status, or null without a connection

function showStatus(newStatus) {
  status = newStatus;
  if (status) {
    document.title = `${status.model} · jaxworld`;
    setText("model", status.model);
    setText("description", status.description);
    byId("pause").firstChild.textContent = status.paused ? "Resume " : "Pause ";
  }
  showBanner();
}

function showBanner() {
  let title = isPointerLocked() ? "" : "Click the picture to give it the mouse";
  if (status?.paused) title = "Paused";
  if (!status) title = "Not connected";
  setText("banner-title", title);
  byId("banner").hidden = !title;
}

const shortcuts = {
  KeyP: { press: () => send("pause", { on: !status?.paused }) },
  KeyR: { press: () => send("restart") },
};

byId("pause").onclick = shortcuts.KeyP.press;
byId("restart").onclick = shortcuts.KeyR.press;
document.addEventListener("pointerlockchange", showBanner);
listenForInput(shortcuts);
connect({
  status: showStatus,
  notice: (message) => showNotice(message.text, message.is_error),
  frame: (header, pixels) => queueFrame(header, pixels, {}, ({ frame }) => setText("frame-number", String(frame))),
  close: () => showStatus(null),
});
