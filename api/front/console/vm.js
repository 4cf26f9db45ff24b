// The page of one VM.

import { askToFork, askToReset, askToSnapshot } from "./actions.js";
import { button, element, facts, fill, showItems } from "./dom.js";
import { networkSection } from "./network.js";
import { terminalSection } from "./terminal.js";
import { lacksScope, literal, mebibytes, moment, plural, title } from "./text.js";
import { Usage } from "./usage.js";
import { vmState } from "./vms.js";

function summary(session, vm, gauges) {
  const actions = [
    session.may("snapshots") && button("Snapshot…", () => askToSnapshot(session, vm)),
    session.mayCreate && button("Fork…", () => askToFork(session, vm)),
    session.may("snapshots") && button("Reset…", () => askToReset(session, [vm], session.snapshots.items.get(vm.snapshot))),
  ];
  const heading = element("h1", {}, title(vm));
  const head = element("div", { class: "head" }, heading, element("span", {}, vmState(vm)), element("span", { class: "actions" }, actions));
  const list = facts([
    ["Processor", gauges.processor],
    ["Memory", gauges.memory],
    ["Size", `${plural(vm.vcpus, "vCPU")}, ${mebibytes(vm.disk_mib)} disk`],
    ["Image", literal(vm.image)],
    ["Id", vm.id],
    ["Owner", vm.owner],
    ["Host", vm.host],
    ["Last snapshot", vm.snapshotTitle],
    ["Created", moment(vm.created_at)],
    ["Expires", vm.expires_at && moment(vm.expires_at)],
  ]);
  return element("div", {}, head, element("div", { class: "card summary" }, list));
}

export function vmView(session, signal, id) {
  if (!session.vms) return { root: lacksScope("list VMs", "vms") };
  const network = networkSection(session, signal, id);
  const usage = new Usage(session, signal, (sample) => network.noteCount(sample.network_events));
  const [top, missing] = [element("div"), element("p", { class: "empty" })];
  const sections = element("div", {}, terminalSection(session, signal, id), network.root);
  let wasSeen = false;
  // No event tells of a new name or expiry.
  session.vms.refresh(id);

  function update() {
    const vm = session.vms.items.get(id);
    const snapshot = session.snapshots?.items.get(vm?.snapshot);
    const shown = vm ? [{ ...vm, snapshotTitle: snapshot && title(snapshot) }] : [];
    wasSeen ||= Boolean(vm);
    usage.watch(shown);
    showItems(top, shown, (each) => summary(session, each, usage.of(each)));
    missing.hidden = Boolean(vm);
    sections.hidden = !wasSeen;
    fill(missing, wasSeen ? "This VM has been deleted." : "Your token sees no such VM.");
  }

  return { root: [top, missing, sections], update };
}
