// The keyboard and the mouse. Keys go by their place, so that WASD is one cluster in any layout.

import { byId, notify } from "./dom.js";
import { send } from "./link.js";

const BUTTONS = {
  KeyW: "move_forward", ArrowUp: "move_forward", KeyS: "move_backward", ArrowDown: "move_backward",
  KeyA: "move_left", KeyD: "move_right", ArrowLeft: "turn_left", ArrowRight: "turn_right",
  PageUp: "look_up", PageDown: "look_down", ShiftLeft: "speed", ShiftRight: "speed", Space: "jump", KeyC: "crouch",
  KeyF: "attack", Mouse0: "attack", KeyE: "use", Mouse2: "use",
  ...Object.fromEntries([1, 2, 3, 4, 5, 6, 7, 8, 9].map((slot) => [`Digit${slot}`, `select_weapon${slot}`])),
};
const MENU_KEYS = /^(Arrow|Page|Home|End|Space|Enter|Tab)/; // for one that was reached by Tab
const RADIANS_A_PIXEL = 0.0025;

const canvas = byId("screen");
const down = new Set();
let clickedMenu = null;

export const isLocked = () => document.pointerLockElement === canvas;

function report(mouse = {}) {
  send("input", { held: [...down].map((code) => BUTTONS[code]), ...mouse });
}

function hold(code, isDown) {
  if (!(code in BUTTONS) || down.has(code) === isDown) return;
  if (isDown) down.add(code);
  else down.delete(code);
  report();
}

/** Whether the focused control needs this key itself. */
function isClaimed({ target, code }) {
  if (target.matches("input:not([type])")) return true;
  // An open menu keeps its keys from the page. A closed one would pick an option by its first letter.
  if (target.matches("select")) return target !== clickedMenu && MENU_KEYS.test(code);
  if (target.matches("[type=range]")) return code.startsWith("Arrow");
  return target.matches("button, summary, input") && code === "Space";
}

/** `commands` has, by key, a function for `press`, and optionally `release` and `repeats`. */
export function listen(commands) {
  const releaseAll = () => {
    [...down].forEach((code) => hold(code, false));
    Object.values(commands).forEach((command) => command.release?.());
  };
  addEventListener("keydown", (event) => {
    const command = commands[event.code];
    if (isClaimed(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    const isAtMenu = event.target.matches("select") && !/^(Tab|Shift)/.test(event.code);
    if (command || event.code in BUTTONS || isAtMenu) event.preventDefault();
    if (isAtMenu) event.target.blur();
    if (command && (command.repeats || !event.repeat)) command.press();
    hold(event.code, true);
  });
  addEventListener("keyup", ({ code }) => {
    commands[code]?.release?.();
    hold(code, false);
  });
  addEventListener("blur", releaseAll);
  addEventListener("pointerdown", ({ target }) => (clickedMenu = target.closest("label")?.control ?? target));
  addEventListener("keydown", ({ code }) => code === "Tab" && (clickedMenu = null));

  canvas.addEventListener("click", () => {
    // Some browsers refuse by a promise as well as by the event.
    if (!isLocked()) canvas.requestPointerLock()?.catch(() => {});
  });
  document.addEventListener("pointerlockerror", () => notify({ text: "The browser kept the mouse. Click again." }));
  document.addEventListener("pointerlockchange", () => isLocked() || releaseAll());
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  addEventListener("mousedown", ({ button }) => isLocked() && hold(`Mouse${button}`, true));
  addEventListener("mouseup", ({ button }) => hold(`Mouse${button}`, false));
  addEventListener("mousemove", ({ movementX, movementY }) => {
    if (isLocked()) report({ yaw: -movementX * RADIANS_A_PIXEL, pitch: -movementY * RADIANS_A_PIXEL });
  });
  // After a click on a control the keys belong to the game again; Tab and Enter leave the focus where it is.
  addEventListener("click", ({ target, detail }) => {
    if (detail) target.closest("button, summary, a, [type=checkbox], [type=range]")?.blur();
  });
}
