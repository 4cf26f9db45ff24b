// The calls that wait for approval.
//
// A card never changes its place or its size by itself: a new one goes to the end, and one that is
// over stays until it is cleared. Otherwise a click could land on another call than was read.

import { route } from "./api.js";
import { button, element, facts, fill, quiet } from "./dom.js";
import { badge, lacksScope, literal, moment } from "./text.js";

const CARDS_MAX = 20;
const APPROVAL_BYTES_MAX = 128 * 2 ** 10;

/** Clients send a command's input as base64, which nobody can judge. What is not text stays so. */
function withReadableInput(body) {
  const { encoding, stdin, ...rest } = body;
  if (encoding !== "base64" || stdin === undefined) return body;
  try {
    const bytes = Uint8Array.from(atob(stdin), (letter) => letter.charCodeAt(0));
    return { ...rest, stdin: new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes) };
  } catch {
    return body;
  }
}

/** All of the request that its subject does not show, such as variables and input. */
function callDetails({ call, subject }) {
  const show = (value) => literal(typeof value === "string" ? value : JSON.stringify(value));
  return [...Object.entries(call.query), ...Object.entries(withReadableInput(call.body ?? {}))]
    .filter(([name, value]) => !(["cmd", "path"].includes(name) && value === subject))
    .map(([name, value]) => [literal(name), show(value)]);
}

function describe(approval) {
  const { rule, call } = approval;
  const asker = approval.asker_name ? `${approval.asker_name} (${approval.asker})` : approval.asker;
  return [
    element("h2", {}, `${approval.tool} in ${approval.vm_name ?? approval.vm}`),
    element("pre", {}, literal(approval.subject)),
    facts([
      ...callDetails(approval),
      ["Request", literal(`${call.method} ${call.path}`)],
      ["As user", approval.user && literal(approval.user)],
      ["Asked by", asker],
      ["VM", approval.vm],
      ["Rule", literal(`${rule.action} ${rule.tool} ${rule.match ?? "*"}`)],
      ["Waits until", moment(approval.expires_at)],
    ]),
  ];
}

function describeTooLarge(id) {
  const advice = `It cannot be shown whole, so it cannot be approved here. Read it with “cloche approvals show ${id}”.`;
  return [element("h2", {}, "A very large call"), element("p", {}, advice)];
}

/** `approval` is null if it is too large to show. */
function card(session, id, approval) {
  const outcome = element("div", { class: "outcome", role: "status", tabindex: -1 });
  const reason = element("input", { placeholder: "Reason (optional)", "aria-label": "Reason", maxlength: 256 });
  const isOwn = approval?.asker === session.viewer.id;
  const approve = button("Approve", () => answer(true), { class: "primary", disabled: !approval || isOwn });
  const controls = element("fieldset", {}, reason, button("Deny", () => answer(false)), approve);
  const root = element("article", { class: "card approval" }, approval ? describe(approval) : describeTooLarge(id), controls, outcome);
  if (isOwn) fill(outcome, quiet("This is your own call, so another token must approve it."));
  let isAnswering = false;

  function end(text) {
    if (controls.contains(document.activeElement)) outcome.focus({ preventScroll: true });
    controls.disabled = true;
    root.classList.add("over");
    fill(outcome, text);
  }

  async function answer(approves) {
    if (isAnswering) return;
    isAnswering = true;
    try {
      const fields = { approve: approves, reason: reason.value.trim() || undefined };
      end(badge((await session.api.post(route`/v1/approvals/${id}`, fields)).state));
    } catch (error) {
      if (error.status === 404) end("It waits no longer.");
      else fill(outcome, element("span", { class: "failure" }, literal(error.message)));
    }
    isAnswering = false;
  }

  const noteGone = () => isAnswering || controls.disabled || end("It waits no longer.");
  return { root, noteGone };
}

export function approvalsView(session, signal) {
  if (!session.approvals) return { root: lacksScope("answer approvals", "approve") };
  const cards = new Map();
  const [totals, list, rest] = [quiet(), element("div"), element("p", { class: "empty" })];
  const clear = button("Clear answered", clearAnswered);
  const unshown = () => session.approvals.sorted().filter(({ id }) => !cards.has(id));
  let isAdding = false;
  let failure = null;

  function clearAnswered() {
    for (const [id, { root }] of cards) {
      if (session.approvals.items.has(id)) continue;
      root.remove();
      cards.delete(id);
    }
    update();
  }

  /** A list has only the start of a long call, so each is read whole. */
  async function add(id) {
    let approval = null;
    try {
      approval = await session.api.get(route`/v1/approvals/${id}`, signal, APPROVAL_BYTES_MAX);
    } catch (error) {
      if (error.status === 404) return session.approvals.items.delete(id);
      if (error.code !== "too_large") throw error;
    }
    cards.set(id, card(session, id, approval));
    list.append(cards.get(id).root);
  }

  async function addMissing() {
    isAdding = true;
    failure = null;
    try {
      for (let next; cards.size < CARDS_MAX && (next = unshown()[0]); ) await add(next.id);
    } catch (error) {
      failure = error.message;
    }
    isAdding = false;
    draw();
  }

  function draw() {
    const waiting = session.approvals.items;
    for (const [id, { noteGone }] of cards) if (!waiting.has(id)) noteGone();
    const more = cards.size === CARDS_MAX ? unshown().length : 0;
    totals.textContent = `${waiting.size} waiting`;
    rest.hidden = waiting.size > 0 && !more && !failure;
    if (failure) fill(rest, "Cannot read a call: ", literal(failure), " ", button("Try again", update));
    else fill(rest, more ? `${more} more will show once you clear the answered ones.` : "No call waits for approval.");
  }

  function update() {
    if (!isAdding) addMissing();
    draw();
  }

  const head = element("div", { class: "head" }, element("h1", {}, "Approvals"), totals, element("span", { class: "actions" }, clear));
  return { root: element("div", { class: "narrow" }, head, list, rest), update };
}
