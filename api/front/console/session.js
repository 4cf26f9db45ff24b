// What one token sees, kept up to date from the event stream. Dispatches "change" and "refused".

import { Api, pause } from "./api.js";
import { Collection } from "./collection.js";

const RETRY_MS_MAX = 10000;
const UNREACHABLE_HOSTS_MS = 15000;
const CHANGE_MS = 50;

const STATE_AFTER = {
  "vm.paused": "paused",
  "vm.suspended": "suspended",
  "vm.stopped": "stopped",
  "vm.failed": "failed",
  "vm.resumed": "running",
  "vm.rebooted": "running",
  "vm.released": "running",
  "vm.held": "running",
};

// After these the event does not tell enough. A VM that has left may be on another host by now.
const NEED_READING = ["vm.created", "vm.arrived", "vm.left", "vm.reset", "vm.started"];

const SHAPE = ["name", "owner", "image", "image_digest", "vcpus", "memory_mib", "disk_mib"];

const KINDS = [
  {
    name: "vms",
    scopes: ["vms", "exec", "files", "snapshots"],
    fields: [...SHAPE, "state", "reason", "snapshot", "host", "expires_at"],
    pauseMsMax: 15000,
    apply(vms, { type, vm: id, snapshot, reason = null }) {
      if (type === "vm.deleted") vms.delete(id);
      const vm = vms.get(id);
      if (vm && type in STATE_AFTER) Object.assign(vm, { state: STATE_AFTER[type], reason });
      if (vm && type === "snapshot.created") vm.snapshot = snapshot;
      return NEED_READING.includes(type) && id;
    },
  },
  {
    name: "snapshots",
    scopes: ["snapshots"],
    fields: [...SHAPE, "parent", "vm", "bytes", "lost", "damaged"],
    pauseMsMax: 15000,
    apply(snapshots, { type, snapshot: id }) {
      if (type === "snapshot.deleted" && snapshots.has(id)) {
        const { parent } = snapshots.get(id);
        for (const child of snapshots.values()) if (child.parent === id) child.parent = parent;
        snapshots.delete(id);
      }
      return ["snapshot.created", "snapshot.damaged"].includes(type) && id;
    },
  },
  {
    name: "approvals",
    scopes: ["approve"],
    fields: [],
    pauseMsMax: 2000,
    apply(approvals, { type, approval: id, time }) {
      if (type === "approval.asked") approvals.set(id, { id, created_at: time });
      if (type === "approval.ended") approvals.delete(id);
    },
  },
];

export class Session extends EventTarget {
  viewer = null; // the token's description
  trouble = null; // why the page is not live
  isLive = false;

  // Each is null if the token may not list it.
  vms = null;
  snapshots = null;
  approvals = null;

  #following = null;
  #changeTimer = null;

  constructor(token) {
    super();
    this.api = new Api(token, (error) => this.#refuse(error.message));
  }

  may(scope) {
    return this.viewer.scopes.includes(scope);
  }

  /** A token that is for one VM can make no other. */
  get mayCreate() {
    return this.may("vms") && !this.viewer.vm;
  }

  get isFollowing() {
    return this.#following !== null;
  }

  get collections() {
    return [this.vms, this.snapshots, this.approvals].filter(Boolean);
  }

  get unreachableHosts() {
    return [...new Set(this.collections.flatMap((each) => each.unreachableHosts))];
  }

  async follow() {
    this.stop();
    const { signal } = (this.#following = new AbortController());
    for (let retryMs = 500; !signal.aborted; retryMs = Math.min(2 * retryMs, RETRY_MS_MAX)) {
      const start = performance.now();
      const error = await this.#followUntilError(signal);
      if (signal.aborted) return;
      if (performance.now() - start > RETRY_MS_MAX) retryMs = 500;
      this.isLive = false;
      // The browser's own words for a stream that breaks off would say nothing.
      this.trouble = error.status === undefined ? "the stream of events has broken off" : error.message;
      this.#announce();
      await pause(retryMs, signal);
    }
  }

  stop() {
    this.#following?.abort();
    this.#following = null;
    this.isLive = false;
  }

  #refuse(reason) {
    this.stop();
    this.dispatchEvent(new CustomEvent("refused", { detail: reason }));
  }

  /** A burst of events is drawn once. */
  #announce() {
    this.#changeTimer ??= setTimeout(() => {
      this.#changeTimer = null;
      this.dispatchEvent(new Event("change"));
    }, CHANGE_MS);
  }

  async #identify(signal) {
    try {
      this.viewer = await this.api.get("/v1/token", signal);
    } catch (error) {
      if (error.status === 403) this.#refuse("a narrow token cannot open the console");
      throw error;
    }
    for (const kind of KINDS) {
      if (kind.scopes.some((scope) => this.may(scope))) this[kind.name] = new Collection(this.api, kind);
    }
    if (!this.collections.length) this.#refuse("the token needs the scope vms, exec, files, snapshots or approve");
  }

  /**
   * It never asks for the events that it has missed, but lists anew after it has opened the stream.
   * That is right after lost events, after a restart of the daemon, and among several hosts.
   */
  async #followUntilError(outer) {
    const attempt = new AbortController();
    const signal = AbortSignal.any([outer, attempt.signal]);
    const error = await new Promise((onError) => {
      this.#connect({ signal, onError, onChange: () => this.#announce() }).catch(onError);
    });
    attempt.abort();
    return error;
  }

  async #connect(link) {
    if (!this.viewer) await this.#identify(link.signal);
    const events = await this.api.stream("/v1/events", link.signal);
    const loads = this.collections.map((each) => each.load(link));
    this.#takeEvents(events).catch(link.onError);
    await Promise.all(loads);
    link.signal.throwIfAborted();
    this.isLive = true;
    this.trouble = null;
    this.#announce();
    // No event tells that a host is back.
    while (!link.signal.aborted) {
      await pause(UNREACHABLE_HOSTS_MS, link.signal);
      for (const each of this.collections) if (each.unreachableHosts.length) each.reload();
    }
  }

  async #takeEvents(events) {
    for await (const event of events) {
      for (const each of this.collections) each.take(event);
      this.#announce();
    }
    throw new Error("the stream has ended");
  }
}
