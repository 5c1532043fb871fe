// The WebSocket to the server. It comes back by itself when the server does.

const RETRY_MILLISECONDS = 1000;
let socket;

export function send(type, rest = {}) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type, ...rest }));
}

/** `handlers` has a function for each type of message, and `open`, `frame` and `closed`. */
export function connect(handlers) {
  socket = new WebSocket(`ws://${location.host}/socket${location.search}`);
  socket.binaryType = "arraybuffer";
  socket.onopen = handlers.open;
  socket.onmessage = ({ data }) => {
    if (typeof data === "string") {
      const message = JSON.parse(data);
      handlers[message.type](message);
    } else {
      const length = new DataView(data).getUint32(0, true);
      const header = JSON.parse(new TextDecoder().decode(new Uint8Array(data, 4, length)));
      const Pixels = header.view === "depth" ? Float32Array : Uint8Array;
      handlers.frame(header, new Pixels(data, 4 + length));
    }
  };
  socket.onclose = () => {
    handlers.closed();
    setTimeout(() => connect(handlers), RETRY_MILLISECONDS);
  };
}
