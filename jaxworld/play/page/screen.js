// Draws the frames. Depth and segmentation arrive as the raw numbers of a `Frame`, and get their colours here.

import { byId, createElement, rebuildIfChanged } from "./dom.js";
import { drawMarkers } from "./map.js";
import { send } from "./socket.js";

// By semantic id, as 0xRRGGBB
const CLASS_COLOURS = [
  0x1b2a49, 0x8a8f99, 0x4d525c, 0xb9bec8, 0xffffff, 0xf03c32, 0x6e2828, 0xff961e, 0xfadc3c, 0xc8b45a,
  0x50a0ff, 0x3cc8aa, 0xf05ae6, 0xaa6eff, 0x9a6b3f, 0x5d8a4a, 0x46ff5a, 0xffd2b0, 0x2f6f73, 0x22252b,
];
const DEPTH_GRADIENT = [[255, 244, 190], [246, 150, 70], [176, 56, 110], [62, 24, 110], [4, 4, 20]]; // near to far
const MIDDLE_DEPTH = 192; // the distance, in world units, at the middle of the gradient
const DEPTH_COLOURS = Array.from({ length: 256 }, (_, index) => sampleDepthGradient(index / 256));

const canvas = byId("screen");
const context = canvas.getContext("2d", { alpha: false });
let image;
let pendingFrames = [];

/** The number of frames drawn so far, and the last one's header. benchmarks/play.py reads it too. */
export const meter = { frames: 0, header: null };

/**
 * Draws a frame at the next repaint, unless a newer one arrives first, and then calls `onDrawn` with its header.
 * A hidden tab has no repaints and so acknowledges no frames, which makes the server stop sending them.
 */
export function queueFrame(header, pixels, { classes = [], kinds = [] }, onDrawn) {
  pendingFrames.push([header, pixels]);
  if (pendingFrames.length > 1) return; // a repaint is requested already
  requestAnimationFrame(() => {
    const [newestHeader, newestPixels] = pendingFrames.at(-1);
    pendingFrames.forEach(() => send("drawn"));
    pendingFrames = [];
    drawPixels(newestHeader, newestPixels);
    const markerLegend = drawMarkers(newestHeader, kinds);
    showLegend([...pixelLegend(newestHeader.view, newestPixels, classes), ...markerLegend]);
    meter.frames += 1;
    meter.header = newestHeader;
    onDrawn(newestHeader);
  });
}

function sampleDepthGradient(fraction) {
  const position = fraction * (DEPTH_GRADIENT.length - 1);
  const [near, far] = DEPTH_GRADIENT.slice(Math.floor(position));
  const [red, green, blue] = near.map((value, channel) => value + (far[channel] - value) * (position % 1));
  return (red << 16) | (green << 8) | blue;
}

function depthColour(depth) {
  return DEPTH_COLOURS[((255 * depth) / (depth + MIDDLE_DEPTH)) | 0];
}

function drawPixels({ view, width, height }, pixels) {
  if (image?.width !== width || image?.height !== height) {
    Object.assign(canvas, { width, height });
    image = context.createImageData(width, height);
    image.data.fill(255); // for the alpha channel
  }
  const { data } = image;
  for (let pixel = 0; pixel < width * height; pixel++) {
    let colour;
    if (view === "depth") colour = depthColour(pixels[pixel]);
    else if (view === "semantic") colour = CLASS_COLOURS[pixels[pixel]];
    else colour = (pixels[3 * pixel] << 16) | (pixels[3 * pixel + 1] << 8) | pixels[3 * pixel + 2];
    data[4 * pixel] = colour >> 16;
    data[4 * pixel + 1] = (colour >> 8) & 255;
    data[4 * pixel + 2] = colour & 255;
  }
  context.putImageData(image, 0, 0);
  canvas.dataset.view = view;
}

/** Returns pairs of a label and a CSS colour: some depths, or the classes that are in view. */
function pixelLegend(view, pixels, classNames) {
  let entries = [];
  if (view === "depth") {
    entries = [32, 128, 512, 2048].map((depth) => [`${depth} units`, depthColour(depth)]);
  } else if (view === "semantic") {
    const isVisible = new Uint8Array(256);
    for (const id of pixels) isVisible[id] = 1;
    entries = classNames.map((name, id) => [name, CLASS_COLOURS[id]]).filter((_, id) => isVisible[id]);
  }
  return entries.map(([label, colour]) => [label, `#${colour.toString(16).padStart(6, "0")}`]);
}

function showLegend(entries) {
  rebuildIfChanged(byId("legend"), entries, () =>
    entries.map(([label, colour]) => {
      const entry = createElement("span", { textContent: label });
      entry.style.borderColor = colour;
      return entry;
    }),
  );
}
