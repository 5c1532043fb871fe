// The WebSocket to the server. It keeps trying to reconnect.

const RETRY_MILLISECONDS = 1000;
let socket;

/** Sends one of the messages in messages.py. Without a connection, it is dropped. */
export function send(type, content = {}) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type, ...content }));
}

/** `handlers` has a function for each type of JSON message, and also `open`, `frame` and `close`. */
export function connect(handlers) {
  socket = new WebSocket(`ws://${location.host}/socket${location.search}`);
  socket.binaryType = "arraybuffer";
  socket.onopen = handlers.open;
  socket.onmessage = ({ data }) => {
    if (typeof data === "string") {
      const message = JSON.parse(data);
      handlers[message.type](message);
    } else {
      handlers.frame(...decodeFrame(data));
    }
  };
  socket.onclose = () => {
    handlers.close();
    setTimeout(() => connect(handlers), RETRY_MILLISECONDS);
  };
}

/** Returns the header and the pixels of a binary message. `Tab.send_frame` in tabs.py gives the layout. */
function decodeFrame(data) {
  const headerLength = new DataView(data).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(data, 4, headerLength)));
  const PixelArray = header.view === "depth" ? Float32Array : Uint8Array;
  return [header, new PixelArray(data, 4 + headerLength)];
}
