// The tree of snapshots.

import { askToForkSnapshot, askToReset } from "./actions.js";
import { button, element, notify, pager, quiet, showItems } from "./dom.js";
import { badge, lacksScope, literal, moment, plural, size, title } from "./text.js";
import { vmLink } from "./vms.js";

const PAGE_ROWS = 50;
const VMS_IN_ROW_MAX = 8;
const RESET_CHOICES_MAX = 200;

/**
 * The snapshots in the order of their rows, each with the `lane` of its dot. The child with the
 * most descendants stays in its parent's lane and comes last, so N snapshots need log2(N) lanes.
 * Nothing here recurses, since a line of descent has no limit.
 */
function layOut(snapshots) {
  const nodes = new Map(snapshots.map((snapshot) => [snapshot.id, { snapshot, children: [], weight: 1 }]));
  const roots = [];
  for (const node of nodes.values()) {
    node.parent = nodes.get(node.snapshot.parent);
    (node.parent?.children ?? roots).push(node);
  }
  const parentsFirst = [...roots];
  for (const node of parentsFirst) parentsFirst.push(...node.children);
  for (const node of parentsFirst.reverse()) if (node.parent) node.parent.weight += node.weight;

  const rows = [];
  const stack = roots.reverse().map((node) => ({ node, lane: 0, joint: "root" }));
  while (stack.length) {
    const { node, lane, joint } = stack.pop();
    const [heaviest, ...others] = node.children.reverse().sort((one, other) => other.weight - one.weight);
    rows.push({ ...node.snapshot, lane, joint, hasChildren: Boolean(heaviest) });
    if (heaviest) stack.push({ node: heaviest, lane, joint: "line" });
    for (const other of others) stack.push({ node: other, lane: lane + 1, joint: "branch" });
  }
  return rows;
}

/** The daemon resets a VM to any snapshot of its shape. Other tenants' VMs are not offered. */
function chooseVmToReset(session, snapshot) {
  const hasShape = (vm) => ["image_digest", "vcpus", "memory_mib", "disk_mib"].every((name) => vm[name] === snapshot[name]);
  const isNear = (vm) => vm.id === snapshot.vm || vm.snapshot === snapshot.id;
  const isOwned = (vm) => vm.owner === snapshot.owner || vm.owner === session.viewer.id;
  const vms = session.vms.sorted().filter(hasShape);
  const choices = [...vms.filter(isNear), ...vms.filter((vm) => !isNear(vm) && isOwned(vm))];
  if (choices.length) askToReset(session, choices.slice(0, RESET_CHOICES_MAX), snapshot);
  else notify("No VM has this snapshot’s image and sizes. Fork it instead.");
}

function row(session, snapshot) {
  const name = title(snapshot);
  const fault = (snapshot.lost && "lost") || (snapshot.damaged && "damaged");
  const lanes = Array.from({ length: snapshot.lane }, () => element("span", { class: "lane" }));
  const dot = element("span", { class: `dot ${snapshot.joint}${snapshot.hasChildren ? " parent" : ""}` });
  const descent = snapshot.parentTitle && element("span", { class: "spoken" }, `, child of ${snapshot.parentTitle}`);
  const more = snapshot.vmCount - snapshot.vms.length;
  const about = element(
    "div",
    { class: "about" },
    element("strong", {}, name),
    descent,
    fault && [" ", badge(fault)],
    element("small", {}, moment(snapshot.created_at), ` · ${size(snapshot.bytes)} · `, literal(snapshot.image)),
    element("div", { class: "chips" }, snapshot.vms.map(vmLink), more > 0 && quiet(`and ${more} more`)),
  );
  const actions = !fault && [
    session.mayCreate && button("Fork…", () => askToForkSnapshot(session, snapshot), { "aria-label": `Fork ${name}` }),
    button("Reset…", () => chooseVmToReset(session, snapshot), { "aria-label": `Reset a VM to ${name}` }),
  ];
  const content = element("div", { class: "content" }, about, element("span", { class: "actions" }, actions));
  return element("li", {}, lanes, dot, content);
}

export function snapshotsView(session) {
  if (!session.snapshots) return { root: lacksScope("list snapshots", "snapshots") };
  const pages = pager(PAGE_ROWS, update);
  const [totals, tree] = [quiet(), element("ul", { class: "card tree" })];
  const empty = element("p", { class: "empty" }, "No snapshots yet. Take one on a VM’s page.");

  function update() {
    const all = layOut(session.snapshots.sorted());
    const vmsAt = Map.groupBy(session.vms.sorted(), (vm) => vm.snapshot);
    const shown = pages.slice(all).map((snapshot) => {
      const here = vmsAt.get(snapshot.id) ?? [];
      const vms = here.slice(0, VMS_IN_ROW_MAX).map(({ id, name }) => ({ id, name }));
      const parent = session.snapshots.items.get(snapshot.parent);
      return { ...snapshot, vms, vmCount: here.length, parentTitle: parent && title(parent) };
    });
    showItems(tree, shown, (snapshot) => row(session, snapshot));
    totals.textContent = `${plural(all.length, "snapshot")}, ${size(all.reduce((sum, each) => sum + each.bytes, 0))}`;
    tree.hidden = !all.length;
    empty.hidden = !tree.hidden;
  }

  const head = element("div", { class: "head" }, element("h1", {}, "Snapshots"), totals);
  return { root: [head, tree, empty, pages.root], update };
}
