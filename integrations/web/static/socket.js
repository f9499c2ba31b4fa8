// The connection to the server. It comes back by itself.

const SIGNED_OUT = 4401;
const LOST = {
  ok: false,
  lost: true,
  error: "The server is not connected. Check the result once it is back.",
};

/** Fires `state`, and the server's `changed`, `frames` and `problem`. */
const events = new EventTarget();
const waiting = new Map();
let socket;
let lastId = 0;
let failures = 0;

export const connection = { state: "connecting", refusal: null };

export function on(type, listener) {
  events.addEventListener(type, (event) => listener(event.detail));
}

export function send(message) {
  if (socket?.readyState !== WebSocket.OPEN) return false;
  socket.send(JSON.stringify(message));
  return true;
}

/** Never sent twice: a call that was in flight when the connection broke fails. */
export function call(tool, args = {}) {
  const id = ++lastId;
  if (!send({ type: "call", id, tool, arguments: args })) return Promise.resolve(LOST);
  return new Promise((resolve) => waiting.set(id, resolve));
}

export async function signIn(link) {
  const response = await fetch("session", { method: "POST", headers: { "X-Orchestra-Link": link } });
  const { session, error = null } = await response.json();
  // Only this origin can read it. A cookie would go to every port of the host.
  if (session) localStorage.setItem("session", session);
  connection.refusal = error;
}

export function connect() {
  if (socket && socket.readyState <= WebSocket.OPEN) return;
  const protocols = ["orchestra", `session.${localStorage.getItem("session") ?? ""}`];
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/socket`, protocols);
  socket.onmessage = ({ data }) => receive(JSON.parse(data));
  socket.onclose = ({ code }) => {
    for (const resolve of waiting.values()) resolve(LOST);
    waiting.clear();
    enter(code === SIGNED_OUT ? "signed-out" : "offline");
    if (code !== SIGNED_OUT) setTimeout(connect, Math.min(250 * 2 ** failures++, 3000));
  };
}

function receive(message) {
  failures = 0;
  enter("online");
  if (message.type === "reply") {
    waiting.get(message.id)?.(message.reply);
    waiting.delete(message.id);
  } else events.dispatchEvent(new CustomEvent(message.type, { detail: message }));
}

function enter(state) {
  if (connection.state === state) return;
  connection.state = state;
  events.dispatchEvent(new CustomEvent("state", { detail: state }));
}
