// A VM's network log.

import { route } from "./api.js";
import { paced } from "./collection.js";
import { element, fill, pager, quiet, showItems, table } from "./dom.js";
import { badge, lacksScope, literal, moment } from "./text.js";

const PAGE_ROWS = 50;
const PAUSE_MS_MAX = 10000;

function row(entry) {
  const cells = [
    literal(entry.port === null ? entry.host : `${entry.host}:${entry.port}`),
    badge(entry.outcome),
    entry.protocol,
    [entry.secret && ["secret ", literal(entry.secret), " "], entry.reason && literal(entry.reason)],
    `${entry.count}×`,
    moment(entry.last_at),
  ];
  return element("tr", {}, cells.map((cell) => element("td", {}, cell)));
}

/** It reads the log whenever `noteCount` tells it a new sum of the entries' counts. */
export function networkSection(session, signal, id) {
  const heading = element("h2", {}, "Network log");
  if (!session.may("vms")) {
    return { root: element("section", {}, heading, lacksScope("read the network log", "vms")), noteCount() {} };
  }
  const pages = pager(PAGE_ROWS, draw);
  const onlyDenied = element("input", { type: "checkbox", onchange: draw });
  const [totals, body, empty] = [quiet(), element("tbody"), element("p", { class: "empty" }, "Loading…")];
  const list = table("network", ["Host", "Outcome", "Protocol", "Reason", "Count", "Last"], body);
  let entries = [];
  let lastCount = null;
  list.hidden = true;

  function draw() {
    const denied = entries.filter((entry) => entry.outcome === "denied");
    const shown = pages.slice(onlyDenied.checked ? denied : entries);
    showItems(body, shown, row);
    totals.textContent = entries.length ? `${denied.length} of ${entries.length} denied` : "";
    list.hidden = !shown.length;
    empty.hidden = !list.hidden;
    fill(empty, entries.length ? "Nothing was denied." : "The guest has not tried to reach any host.");
  }

  async function read() {
    try {
      const answer = await session.api.get(route`/v1/vms/${id}/network/log`, signal);
      entries = answer.entries.map((entry, index) => ({ ...entry, id: index })).reverse();
      draw();
    } catch (error) {
      lastCount = null;
      empty.hidden = false;
      fill(empty, "Cannot read the log: ", literal(error.message));
    }
  }

  const readSoon = paced(read, PAUSE_MS_MAX, signal);
  const noteCount = (count) => {
    if (count !== lastCount) readSoon();
    lastCount = count;
  };
  const filter = element("label", { class: "actions" }, onlyDenied, "Only denied");
  const head = element("div", { class: "head" }, heading, totals, filter);
  return { root: element("section", {}, head, list, empty, pages.root), noteCount };
}
