// Draws the entities over the map, on a canvas of their own that is fine enough for labels.

import { byId } from "./dom.js";

const ZOOM = 4; // of the overlay, against the frame
const GOLDEN_ANGLE = 137.5; // degrees of hue from one kind to the next
const YOU = "#ffffff";

const canvas = byId("marks");
const context = canvas.getContext("2d");

const colourOf = (kind) => `hsl(${kind * GOLDEN_ANGLE} 90% ${kind % 2 ? 58 : 74}%)`;

/** Returns the legend: each kind that is shown, with its colour. */
export function drawMarks({ view, width, height, marks, player }, kinds) {
  canvas.hidden = view !== "map";
  if (canvas.hidden) return [];
  Object.assign(canvas, { width: ZOOM * width, height: ZOOM * height });
  context.scale(ZOOM, ZOOM);
  Object.assign(context, { lineWidth: 0.5, strokeStyle: "#0e1014", font: "600 7px system-ui", textAlign: "center" });
  const legend = new Map([["you", YOU]]);
  for (const mark of marks.toReversed()) {
    const isYou = mark.slot === player;
    context.fillStyle = isYou ? YOU : colourOf(mark.kind);
    if (!isYou) legend.set(kinds[mark.kind], colourOf(mark.kind));
    context.globalAlpha = mark.alive ? 1 : 0.45;
    drawBody(mark);
    if (mark.is_player) drawLabel(isYou ? "you" : `P${mark.slot + 1}`, mark);
  }
  return [...legend].sort(([a], [b]) => (b === "you") - (a === "you") || a.localeCompare(b));
}

/** What can act is an arrow, and anything else a dot. */
function drawBody({ x, y, radius, yaw, acts }) {
  context.beginPath();
  if (acts) {
    const size = Math.max(radius, 2.5);
    for (const [turn, reach] of [[0, 1.5], [2.4, 1.2], [Math.PI, 0.3], [-2.4, 1.2]]) {
      context.lineTo(x + size * reach * Math.cos(yaw + turn), y - size * reach * Math.sin(yaw + turn));
    }
    context.closePath();
  } else context.arc(x, y, Math.max(radius, 1.2), 0, 2 * Math.PI);
  context.fill();
  context.stroke();
}

function drawLabel(text, { x, y, radius }) {
  const top = y - 1.5 * Math.max(radius, 2.5) - 1;
  context.lineWidth = 1.5;
  context.strokeText(text, x, top);
  context.fillText(text, x, top);
  context.lineWidth = 0.5;
}
