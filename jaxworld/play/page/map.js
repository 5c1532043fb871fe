// Draws a marker for each entity over the map, on a canvas of its own that is fine enough for labels.

import { byId } from "./dom.js";

const SUPERSAMPLING = 4; // pixels of this canvas for each pixel of the frame
const GOLDEN_ANGLE = 137.5; // degrees of hue from one kind to the next
const OWN_PLAYER_COLOUR = "#ffffff";
const MIN_ARROW_SIZE = 2.5; // pixels of the frame
const MIN_DOT_RADIUS = 1.2;
// The corners of an arrow: each one's angle from the heading, and its distance in units of the arrow's size
const ARROW_CORNERS = [[0, 1.5], [2.4, 1.2], [Math.PI, 0.3], [-2.4, 1.2]];

const canvas = byId("markers");
const context = canvas.getContext("2d");

const kindColour = (kind) => `hsl(${kind * GOLDEN_ANGLE} 90% ${kind % 2 ? 58 : 74}%)`;

/** Draws the markers of a frame's header. Returns the legend, as pairs of a kind's name and its colour. */
export function drawMarkers({ view, width, height, markers, player }, kindNames) {
  canvas.hidden = view !== "map";
  if (canvas.hidden) return [];
  Object.assign(canvas, { width: SUPERSAMPLING * width, height: SUPERSAMPLING * height }); // this also clears it
  context.scale(SUPERSAMPLING, SUPERSAMPLING);
  Object.assign(context, { lineWidth: 0.5, strokeStyle: "#0e1014", font: "600 7px system-ui", textAlign: "center" });
  const legend = new Map();
  // Players have the first slots, so this order draws them on top.
  for (const marker of markers.toReversed()) {
    const isYou = marker.slot === player;
    context.fillStyle = isYou ? OWN_PLAYER_COLOUR : kindColour(marker.kind);
    context.globalAlpha = marker.alive ? 1 : 0.45;
    drawBody(marker);
    if (marker.is_player) drawLabel(isYou ? "you" : `P${marker.slot + 1}`, marker);
    if (!isYou) legend.set(kindNames[marker.kind], kindColour(marker.kind));
  }
  return [["you", OWN_PLAYER_COLOUR], ...[...legend].sort(([a], [b]) => a.localeCompare(b))];
}

/** A player or a monster is an arrow, and anything else a dot. */
function drawBody({ x, y, radius, yaw, is_actor }) {
  context.beginPath();
  if (is_actor) {
    const size = Math.max(radius, MIN_ARROW_SIZE);
    for (const [angle, distance] of ARROW_CORNERS) {
      context.lineTo(x + size * distance * Math.cos(yaw + angle), y - size * distance * Math.sin(yaw + angle));
    }
    context.closePath();
  } else {
    context.arc(x, y, Math.max(radius, MIN_DOT_RADIUS), 0, 2 * Math.PI);
  }
  context.fill();
  context.stroke();
}

function drawLabel(text, { x, y, radius }) {
  const baseline = y - 1.5 * Math.max(radius, MIN_ARROW_SIZE) - 1;
  context.lineWidth = 1.5;
  context.strokeText(text, x, baseline);
  context.fillText(text, x, baseline);
  context.lineWidth = 0.5;
}
