// The dialogs that take a snapshot, fork and reset.

import { route } from "./api.js";
import { button, element, fill, notify } from "./dom.js";
import { literal, plural, title } from "./text.js";

const COPIES_MAX = 64;

/** `act` resolves to a sentence about what it has done. Its error is shown in the dialog. */
function ask({ heading, body, verb, isDestructive = false, act }) {
  const failure = element("p", { class: "failure", role: "alert" });
  const cancel = button("Cancel", () => dialog.close(), { autofocus: isDestructive });
  const confirm = element("button", { class: isDestructive ? "danger" : "primary" }, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    if (confirm.ariaDisabled === "true") return;
    confirm.ariaDisabled = true;
    fill(failure);
    try {
      notify(await act());
      dialog.close();
    } catch (error) {
      fill(failure, literal(error.message));
      confirm.ariaDisabled = false;
      if (!dialog.open) notify(`${verb} has failed: ${error.message}`);
    }
  };
  const actions = element("div", { class: "actions" }, cancel, confirm);
  const form = element("form", { onsubmit }, element("h2", {}, heading), body, failure, actions);
  const dialog = element("dialog", { "aria-label": heading, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

function countField() {
  const input = element("input", { type: "number", min: 1, max: COPIES_MAX, value: 1, required: true });
  return [input, element("label", {}, "Copies", input)];
}

export function askToSnapshot(session, vm) {
  const name = element("input", { maxlength: 63, autocapitalize: "off", spellcheck: "false" });
  // A name is its token's own, so the operator's commands would not find it.
  const field = !session.may("all_vms") && element("label", {}, "Name (optional)", name);
  ask({
    heading: `Take a snapshot of ${title(vm)}`,
    body: [element("p", {}, "It saves the memory and the disk as they are now. The VM goes on."), field],
    verb: "Take snapshot",
    async act() {
      const fields = { name: name.value.trim() || undefined };
      return `Took the snapshot ${title(await session.api.post(route`/v1/vms/${vm.id}/snapshots`, fields))}.`;
    },
  });
}

export function askToFork(session, vm) {
  const [count, field] = countField();
  ask({
    heading: `Fork ${title(vm)}`,
    body: [element("p", {}, "Each copy runs on from this instant, with the same rules and network."), field],
    verb: "Fork",
    async act() {
      const { vms } = await session.api.post(route`/v1/vms/${vm.id}/fork`, { count: count.valueAsNumber });
      return `Started ${plural(vms.length, "VM")}.`;
    },
  });
}

export function askToForkSnapshot(session, snapshot) {
  const [count, field] = countField();
  ask({
    heading: `Fork ${title(snapshot)}`,
    body: [element("p", {}, "Each copy is a new VM that runs on from the snapshot. It may reach no host."), field],
    verb: "Fork",
    async act() {
      const wanted = count.valueAsNumber;
      for (let made = 0; made < wanted; made++) {
        await session.api.post("/v1/vms", { snapshot: snapshot.id }).catch((error) => {
          throw made ? new Error(`Started ${made} of ${wanted}, and then: ${error.message}`) : error;
        });
      }
      return `Started ${plural(wanted, "VM")}.`;
    },
  });
}

/** The viewer chooses among `vms`. Without a snapshot, a VM goes to where it started. */
export function askToReset(session, vms, snapshot) {
  const options = vms.map((vm) => element("option", { value: vm.id }, title(vm)));
  const choice = element("select", { required: true }, vms.length > 1 && element("option", { value: "" }, "Choose…"), options);
  const target = snapshot ? title(snapshot) : "its last saved instant";
  const warning = "All that has changed in its memory and on its disk is lost, and its terminals close.";
  ask({
    heading: `Reset ${vms.length > 1 ? "a VM" : title(vms[0])} to ${target}`,
    body: [element("p", {}, warning), vms.length > 1 && element("label", {}, "VM", choice)],
    verb: "Reset",
    isDestructive: true,
    async act() {
      const vm = await session.api.post(route`/v1/vms/${choice.value}/reset`, { snapshot: snapshot?.id });
      return `Reset ${title(vm)} to ${target}.`;
    },
  });
}
