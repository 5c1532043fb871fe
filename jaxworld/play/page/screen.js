// Draws frames. Depth and classes arrive as the numbers that a `Frame` holds, and get their colours here.

import { byId, element, rebuild } from "./dom.js";
import { send } from "./link.js";
import { drawMarks } from "./map.js";

// By semantic id.
const CLASS_COLOURS = [
  0x1b2a49, 0x8a8f99, 0x4d525c, 0xb9bec8, 0xffffff, 0xf03c32, 0x6e2828, 0xff961e, 0xfadc3c, 0xc8b45a,
  0x50a0ff, 0x3cc8aa, 0xf05ae6, 0xaa6eff, 0x9a6b3f, 0x5d8a4a, 0x46ff5a, 0xffd2b0, 0x2f6f73, 0x22252b,
];
const DEPTH_STOPS = [[255, 244, 190], [246, 150, 70], [176, 56, 110], [62, 24, 110], [4, 4, 20]];
const HALF_DEPTH = 192; // world units that fall in the middle of the stops
const DEPTH_COLOURS = Array.from({ length: 256 }, (_, index) => {
  const place = (index / 256) * (DEPTH_STOPS.length - 1);
  const [near, far] = DEPTH_STOPS.slice(Math.floor(place));
  return near.reduce((colour, part, channel) => (colour << 8) | (part + (far[channel] - part) * (place % 1)), 0);
});
const depthColour = (depth) => DEPTH_COLOURS[((255 * depth) / (depth + HALF_DEPTH)) | 0];

const canvas = byId("screen");
const context = canvas.getContext("2d", { alpha: false });
let image;
let waiting = [];

/** The frames drawn so far, and the last one's header. */
export const meter = { frames: 0, header: null };

/** Only the newest frame is drawn. A hidden tab draws and acknowledges none, so the server stops sending them. */
export function queueFrame(header, pixels, { classes = [], kinds = [] }, drawn) {
  if (waiting.push([header, pixels]) > 1) return;
  requestAnimationFrame(() => {
    const [header, pixels] = waiting.at(-1);
    waiting.forEach(() => send("drawn"));
    waiting = [];
    draw(header, pixels);
    showLegend([...legendOf(header.view, pixels, classes), ...drawMarks(header, kinds)]);
    meter.frames += 1;
    meter.header = header;
    drawn(header);
  });
}

function draw({ view, width, height }, pixels) {
  if (image?.width !== width || image?.height !== height) {
    Object.assign(canvas, { width, height });
    image = context.createImageData(width, height);
    image.data.fill(255);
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

function legendOf(view, pixels, classes) {
  let entries = [];
  if (view === "depth") {
    entries = [32, 128, 512, 2048].map((depth) => [`${depth} units`, depthColour(depth)]);
  } else if (view === "semantic") {
    const seen = new Uint8Array(256);
    for (const id of pixels) seen[id] = 1;
    entries = classes.map((name, id) => [name, CLASS_COLOURS[id]]).filter((_, id) => seen[id]);
  }
  return entries.map(([name, colour]) => [name, `#${colour.toString(16).padStart(6, "0")}`]);
}

function showLegend(entries) {
  rebuild(byId("legend"), entries, () =>
    entries.map(([textContent, colour]) => {
      const entry = element("span", { textContent });
      entry.style.borderColor = colour;
      return entry;
    }),
  );
}
