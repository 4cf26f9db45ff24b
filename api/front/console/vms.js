// The list of VMs.

import { route } from "./api.js";
import { element, pager, quiet, showItems, table } from "./dom.js";
import { badge, lacksScope, literal, plural, title } from "./text.js";
import { Usage } from "./usage.js";

const PAGE_ROWS = 50;

export function vmLink(vm) {
  return element("a", { href: route`#/vms/${vm.id}` }, title(vm));
}

export function vmState(vm) {
  return [badge(vm.state), vm.reason && quiet(" ", vm.reason.replaceAll("_", " "))];
}

function row(session, vm, gauges) {
  const notes = [vm.name && vm.id, vm.host, vm.owner.startsWith("tok-") && vm.owner !== session.viewer.id && vm.owner];
  const cells = [
    [vmLink(vm), element("small", {}, notes.filter(Boolean).join(" · "))],
    vmState(vm),
    gauges.processor,
    gauges.memory,
    literal(vm.image),
  ];
  return element("tr", {}, cells.map((cell) => element("td", {}, cell)));
}

function matches(vm, words) {
  const text = [vm.id, vm.name, vm.state, vm.image, vm.owner, vm.host].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

export function vmsView(session, signal) {
  if (!session.vms) return { root: lacksScope("list VMs", "vms") };
  const usage = new Usage(session, signal);
  const pages = pager(PAGE_ROWS, update);
  const filter = element("input", { type: "search", placeholder: "Filter", "aria-label": "Filter VMs" });
  const [totals, body, empty] = [quiet(), element("tbody"), element("p", { class: "empty" })];
  const list = table("vms", ["VM", "State", "Processor", "Memory", "Image"], body);
  filter.addEventListener("input", () => {
    pages.rewind();
    update();
  });

  function update() {
    const all = session.vms.sorted();
    const words = filter.value.toLowerCase().split(/\s+/);
    const shown = pages.slice(all.filter((vm) => matches(vm, words)));
    const running = all.filter((vm) => vm.state === "running").length;
    usage.watch(shown);
    showItems(body, shown, (vm) => row(session, vm, usage.of(vm)));
    totals.textContent = `${plural(all.length, "VM")}, ${running} running`;
    list.hidden = !shown.length;
    empty.hidden = !list.hidden;
    empty.textContent = all.length ? "No VM matches." : "No VMs yet. Start one with “cloche create”.";
  }

  const head = element("div", { class: "head" }, element("h1", {}, "VMs"), totals, filter);
  return { root: [head, list, empty, pages.root], update };
}
