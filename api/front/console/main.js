// Signing in, and choosing the view. A view is a function of the session, of a signal that aborts
// when it is left, and of an id. It gives its `root`, and an `update` to call after each change.

import { approvalsView } from "./approvals.js";
import { element, fill } from "./dom.js";
import { Session } from "./session.js";
import { snapshotsView } from "./snapshots.js";
import { literal, moment, title } from "./text.js";
import { vmView } from "./vm.js";
import { vmsView } from "./vms.js";

// Session storage is for one tab of one origin. A cookie would be shared with the guests' pages.
const TOKEN_KEY = "cloche.token";

const [main, nav] = [document.querySelector("main"), document.querySelector("nav")];
const byId = (id) => document.getElementById(id);

let session = null;
let view = null;
let leaving = new AbortController();
let releaseBackground = null;

function show(...content) {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  fill(main, content);
}

function leaveView() {
  leaving.abort();
  leaving = new AbortController();
  view = null;
}

function signOut(reason) {
  session?.stop();
  session = null;
  sessionStorage.removeItem(TOKEN_KEY);
  leaveView();
  const token = element("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(token.value.trim());
  };
  show(
    element(
      "form",
      { class: "card sign-in", onsubmit },
      element("h1", {}, "Sign in"),
      element("p", {}, "Run “cloche console” for a link, or paste a token."),
      element("label", {}, "Token", token),
      element("p", { class: "failure", role: "alert" }, reason && ["Not signed in: ", literal(reason), "."]),
      element("button", { class: "primary" }, "Sign in"),
    ),
  );
  drawFrame();
  token.focus();
}

function signIn(token) {
  if (!/^[!-~]{1,1024}$/.test(token)) return signOut("that is not a token");
  session?.stop();
  const own = (session = new Session(token));
  sessionStorage.setItem(TOKEN_KEY, token);
  own.addEventListener("change", () => own === session && draw());
  own.addEventListener("refused", ({ detail }) => own === session && signOut(detail));
  own.follow();
  leaveView();
  show(element("p", { class: "empty" }, "Connecting…"));
  drawFrame();
  adjustToVisibility();
}

function openView() {
  const [, asked, id] = location.hash.match(/^#\/(vms|snapshots|approvals)(?:\/([\w-]+))?$/) ?? [];
  const name = asked ?? (session.vms ? "vms" : "approvals");
  const views = { vms: id ? vmView : vmsView, snapshots: snapshotsView, approvals: approvalsView };
  view = views[name](session, leaving.signal, id);
  show(view.root);
  for (const link of nav.children) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

function describeTrouble() {
  const hosts = session.unreachableHosts;
  if (session.trouble) return `Not live: ${session.trouble}. Trying again…`;
  if (hosts.length) return `These hosts do not answer, so some of this may be missing or old: ${hosts.join(", ")}.`;
  return session.collections.some((each) => each.isCut) ? "A list is too long, and only its start is shown." : "";
}

/** Writing the same text again would make a screen reader repeat it. */
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function drawFrame() {
  const viewer = session?.viewer;
  const waiting = session?.approvals?.items.size;
  nav.hidden = !view;
  byId("sign-out").hidden = !session;
  fill(byId("viewer"), viewer && [title(viewer), element("span", {}, ", until ", moment(viewer.expires_at))]);
  setText("waiting", waiting ? String(waiting) : "");
  setText("trouble", session ? describeTrouble() : "");
  document.title = waiting ? `(${waiting}) Cloche` : "Cloche";
  document.body.classList.toggle("stale", Boolean(session?.trouble));
}

function draw() {
  if (!view && session.viewer && session.collections.every((each) => each.isLoaded)) openView();
  view?.update?.();
  drawFrame();
}

function navigate() {
  const token = location.hash.match(/^#token=(.*)$/s)?.[1];
  if (token !== undefined) {
    history.replaceState(null, "", location.pathname);
    signIn(token);
  } else if (session) {
    leaveView();
    draw();
  } else if (sessionStorage.getItem(TOKEN_KEY)) {
    signIn(sessionStorage.getItem(TOKEN_KEY));
  } else {
    signOut();
  }
}

/**
 * A browser opens only six connections to a host, for all tabs together. So of the hidden tabs,
 * only one keeps its stream, to count the approvals in its title.
 */
function adjustToVisibility() {
  releaseBackground?.();
  if (!document.hidden) {
    if (session && !session.isFollowing) session.follow();
    return;
  }
  navigator.locks.request("cloche.background", { ifAvailable: true }, async (lock) => {
    if (!document.hidden || !session) return;
    if (lock) await new Promise((resolve) => (releaseBackground = resolve));
    else session.stop();
  });
}

byId("sign-out").addEventListener("click", () => signOut());
document.addEventListener("visibilitychange", adjustToVisibility);
addEventListener("online", () => session?.isFollowing && session.follow());
addEventListener("hashchange", navigate);
navigate();
