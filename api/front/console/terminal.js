// A shell in a VM. It opens only on request, since it wakes the VM and keeps it awake.

import { route } from "./api.js";
import { button, element, fill } from "./dom.js";
import { lacksScope, literal } from "./text.js";

const SCROLLBACK_LINES = 5000;
const KEPT_BYTES_MIN = 2 ** 19; // of output that is not drawn yet
const MESSAGE_BYTES_MAX = 64 * 2 ** 10;

// The first character cancels an escape sequence that has lost its end.
const DROPPED = "\x18\r\n[the console has dropped output here]\r\n";

const OPTIONS = {
  fontSize: 13,
  fontFamily: 'ui-monospace, "DejaVu Sans Mono", Menlo, Consolas, monospace',
  scrollback: SCROLLBACK_LINES,
  theme: { background: "#11161b", foreground: "#dde4ea" },
  // A guest's output may not lead the viewer to another page.
  linkHandler: { activate() {} },
  logLevel: "off",
};

async function openScreen(parent) {
  // These are not modules. Each sets a global.
  await Promise.all([import("./xterm.js"), import("./xterm-addon-fit.js")]);
  const terminal = new self.Terminal(OPTIONS);
  const fitter = new self.FitAddon.FitAddon();
  const observer = new ResizeObserver(() => fitter.fit());
  terminal.loadAddon(fitter);
  terminal.open(parent);
  terminal.textarea.tabIndex = -1;
  fitter.fit();
  observer.observe(parent);
  return { terminal, observer };
}

/**
 * A WebSocket cannot make its sender wait. So if the screen falls behind, the oldest of what it has
 * yet to draw is dropped. The newest has the result and the prompt.
 */
function outputTo(terminal) {
  let [older, newer, newerBytes] = [[], [], 0];
  let isDrawing = false;

  function draw() {
    const pieces = [...older, ...newer];
    const last = pieces.pop();
    [older, newer, newerBytes] = [[], [], 0];
    isDrawing = Boolean(last);
    for (const piece of pieces) terminal.write(piece);
    if (last) terminal.write(last, draw);
  }

  return (bytes) => {
    if (newerBytes >= KEPT_BYTES_MIN) {
      [older, newer, newerBytes] = [older.length ? [DROPPED, ...newer] : newer, [], 0];
    }
    newer.push(bytes);
    newerBytes += bytes.length;
    if (!isDrawing) draw();
  };
}

/** Joins the two until the socket closes, and then resolves to the reason. */
function connect(terminal, socket, onOpen) {
  const write = outputTo(terminal);
  const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(message);
  const sendSize = () => send(JSON.stringify({ rows: terminal.rows, cols: terminal.cols }));
  const sendKeys = (bytes) => {
    for (let start = 0; start < bytes.length; start += MESSAGE_BYTES_MAX) {
      send(bytes.subarray(start, start + MESSAGE_BYTES_MAX));
    }
  };
  const listeners = [
    terminal.onData((text) => sendKeys(new TextEncoder().encode(text))),
    terminal.onBinary((text) => sendKeys(Uint8Array.from(text, (letter) => letter.charCodeAt(0)))),
    terminal.onResize(sendSize),
  ];
  let end = "The terminal is closed.";
  socket.binaryType = "arraybuffer";
  socket.onopen = () => {
    sendSize();
    onOpen();
  };
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") return write(new Uint8Array(data));
    const { error, exit_code: code } = JSON.parse(data);
    end = error ? ["The terminal is closed: ", literal(error.message)] : `The shell has ended with the code ${code}.`;
  };
  return new Promise((resolve) => {
    socket.onclose = () => {
      for (const listener of listeners) listener.dispose();
      resolve(end);
    };
  });
}

export function terminalSection(session, signal, id) {
  const heading = element("h2", {}, "Terminal");
  if (!session.may("exec")) return element("section", {}, heading, lacksScope("open a terminal", "exec"));
  const status = element("span", { class: "quiet", role: "status" });
  const place = element("div");
  const frame = element("div", { class: "screen", role: "group", "aria-label": "Terminal", tabindex: 0, hidden: true, onkeydown }, place);
  const toggle = button("Open terminal", () => (isOpen ? socket?.close() : run()));
  let [screen, socket, isOpen] = [null, null, false];

  // The shell gets Tab and Escape. So Tab stops only at the frame, and other keys lead in and out.
  function onkeydown(event) {
    if (event.target !== frame || event.key !== "Enter") return;
    event.preventDefault();
    screen?.terminal.focus();
  }

  function passKey(event) {
    if (socket?.readyState !== WebSocket.OPEN) return false;
    if (!event.ctrlKey || (event.key !== "]" && event.code !== "BracketRight") || event.altKey) return true;
    event.preventDefault();
    frame.focus();
    return false;
  }

  async function runShell() {
    const { terminal } = (screen ??= await openScreen(place));
    signal.throwIfAborted();
    terminal.reset();
    terminal.attachCustomKeyEventHandler(passKey);
    socket = session.api.socket(route`/v1/vms/${id}/terminal?errors=message&rows=${terminal.rows}&cols=${terminal.cols}`);
    return connect(terminal, socket, () => {
      fill(status, "Ctrl+] moves the focus out, and Enter back in.");
      terminal.focus();
    });
  }

  async function run() {
    isOpen = true;
    frame.hidden = false;
    toggle.textContent = "Close terminal";
    fill(status, "Opening… A rule may hold it for approval.");
    fill(status, await runShell().catch(() => "The terminal could not be loaded. Reload the page."));
    isOpen = false;
    toggle.textContent = "Open terminal";
    if (frame.contains(document.activeElement)) toggle.focus();
  }

  signal.addEventListener("abort", () => {
    socket?.close();
    screen?.observer.disconnect();
    screen?.terminal.dispose();
  });
  const head = element("div", { class: "head" }, heading, status, element("span", { class: "actions" }, toggle));
  return element("section", {}, head, frame);
}
