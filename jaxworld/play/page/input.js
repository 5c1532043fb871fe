// The keyboard and the mouse. Keys are identified by their position, so that WASD is one cluster in any layout.

import { byId, showNotice } from "./dom.js";
import { send } from "./socket.js";

// The game's button for each key code
const BUTTONS = {
  KeyW: "move_forward", ArrowUp: "move_forward", KeyS: "move_backward", ArrowDown: "move_backward",
  KeyA: "move_left", KeyD: "move_right", ArrowLeft: "turn_left", ArrowRight: "turn_right",
  PageUp: "look_up", PageDown: "look_down", ShiftLeft: "speed", ShiftRight: "speed", Space: "jump", KeyC: "crouch",
  KeyF: "attack", Mouse0: "attack", KeyE: "use", Mouse2: "use",
  ...Object.fromEntries([1, 2, 3, 4, 5, 6, 7, 8, 9].map((slot) => [`Digit${slot}`, `select_weapon${slot}`])),
};
const MENU_KEYS = /^(Arrow|Page|Home|End|Space|Enter|Tab)/; // a menu that was focused with Tab needs these
const RADIANS_PER_PIXEL = 0.0025;

const canvas = byId("screen");
const heldCodes = new Set();
let lastClickedControl = null;

export const isPointerLocked = () => document.pointerLockElement === canvas;

/** Starts to listen. `shortcuts` has, by key code, a function `press`, and optionally `release` and `repeats`. */
export function listenForInput(shortcuts) {
  const releaseAll = () => {
    for (const code of [...heldCodes]) setHeld(code, false);
    for (const shortcut of Object.values(shortcuts)) shortcut.release?.();
  };
  listenToKeyboard(shortcuts);
  listenToMouse();
  trackFocus();
  addEventListener("blur", releaseAll);
  document.addEventListener("pointerlockchange", () => {
    if (!isPointerLocked()) releaseAll();
  });
}

function listenToKeyboard(shortcuts) {
  addEventListener("keydown", (event) => {
    if (focusedControlNeedsKey(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    const shortcut = shortcuts[event.code];
    const leavesMenu = event.target.matches("select") && !/^(Tab|Shift)/.test(event.code);
    if (shortcut || event.code in BUTTONS || leavesMenu) event.preventDefault();
    if (leavesMenu) event.target.blur();
    if (shortcut && (shortcut.repeats || !event.repeat)) shortcut.press();
    setHeld(event.code, true);
  });
  addEventListener("keyup", ({ code }) => {
    shortcuts[code]?.release?.();
    setHeld(code, false);
  });
}

function listenToMouse() {
  canvas.addEventListener("click", () => {
    // Some browsers report a refusal by a rejected promise as well as by the event below.
    if (!isPointerLocked()) canvas.requestPointerLock()?.catch(() => {});
  });
  document.addEventListener("pointerlockerror", () => showNotice("The browser kept the mouse. Click again."));
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  addEventListener("mousedown", ({ button }) => {
    if (isPointerLocked()) setHeld(`Mouse${button}`, true);
  });
  addEventListener("mouseup", ({ button }) => setHeld(`Mouse${button}`, false));
  addEventListener("mousemove", ({ movementX, movementY }) => {
    if (isPointerLocked()) sendInput({ yaw: -movementX * RADIANS_PER_PIXEL, pitch: -movementY * RADIANS_PER_PIXEL });
  });
}

/** After a click on a control, the keys go to the game again. A control that was reached with Tab keeps its keys. */
function trackFocus() {
  addEventListener("pointerdown", ({ target }) => {
    lastClickedControl = target.closest("label")?.control ?? target;
  });
  addEventListener("keydown", ({ code }) => {
    if (code === "Tab") lastClickedControl = null;
  });
  addEventListener("click", ({ target, detail }) => {
    const isMouseClick = detail > 0; // Enter on a button also fires a click
    if (isMouseClick) target.closest("button, summary, a, [type=checkbox], [type=range]")?.blur();
  });
}

function focusedControlNeedsKey({ target, code }) {
  if (target.matches("input:not([type])")) return true;
  // An open menu keeps its keys from the page anyway. A closed one would pick an option by its first letter.
  if (target.matches("select")) return target !== lastClickedControl && MENU_KEYS.test(code);
  if (target.matches("[type=range]")) return code.startsWith("Arrow");
  return target.matches("button, summary, input") && code === "Space";
}

function setHeld(code, isHeld) {
  if (!(code in BUTTONS) || heldCodes.has(code) === isHeld) return;
  if (isHeld) heldCodes.add(code);
  else heldCodes.delete(code);
  sendInput();
}

function sendInput(mouse = {}) {
  send("input", { held: [...heldCodes].map((code) => BUTTONS[code]), ...mouse });
}
