// A copy of one of the API's lists, which events keep up to date.

import { pause, route } from "./api.js";

const ITEMS_MAX = 10000;
const SINGLE_READS_MAX = 4; // with more stale items than this, it reads the whole list
const EVENTS_DURING_READ_MAX = 10000;
const PAUSE_MS = 250;

/**
 * Each request is a record in the audit log. So this runs `work` at once when it is asked, but
 * doubles the pause between two runs for as long as it is asked again meanwhile.
 */
export function paced(work, pauseMsMax, signal) {
  let isDue = false;
  let isRunning = false;
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    for (let pauseMs = PAUSE_MS; isDue && !signal.aborted; pauseMs *= 2) {
      isDue = false;
      await work();
      await pause(Math.min(pauseMs, pauseMsMax), signal);
    }
    isRunning = false;
  };
}

export class Collection {
  items = new Map();
  isLoaded = false;
  isCut = false; // the list has more than ITEMS_MAX
  unreachableHosts = [];

  #api;
  #kind;
  #link;
  #stale = new Set();
  #wantsList = false;
  #eventsDuringRead = null;
  #read = () => {};

  /**
   * `kind` has the list's `name`, the `fields` to keep of an item, `pauseMsMax`, and `apply`, which
   * changes the items for an event, and returns the id of one that must be read anew, if any.
   */
  constructor(api, kind) {
    this.#api = api;
    this.#kind = kind;
  }

  /** Call it once the event stream is open. `link` has its `signal`, `onChange` and `onError`. */
  async load(link) {
    this.#link = link;
    this.#read = () => {};
    this.#wantsList = true;
    await this.#readStale(link);
    const work = () => this.#readStale(link).catch(link.onError);
    this.#read = paced(work, this.#kind.pauseMsMax, link.signal);
    if (this.#stale.size || this.#wantsList) this.#read();
  }

  take(event) {
    // The answer that is on its way may be older than this event.
    if (this.#eventsDuringRead?.push(event) > EVENTS_DURING_READ_MAX) {
      this.#eventsDuringRead = [];
      this.reload();
    }
    const id = this.#kind.apply(this.items, event);
    if (id) this.refresh(id);
  }

  refresh(id) {
    if (this.#stale.size <= SINGLE_READS_MAX) this.#stale.add(id);
    this.#read();
  }

  reload() {
    this.#wantsList = true;
    this.#read();
  }

  /** The oldest first, so that a new item moves no other. */
  sorted() {
    const key = (item) => item.created_at + item.id;
    return [...this.items.values()].sort((one, other) => (key(one) < key(other) ? -1 : 1));
  }

  #keep(item) {
    return Object.fromEntries(["id", "created_at", ...this.#kind.fields].map((name) => [name, item[name]]));
  }

  async #readStale(link) {
    const ids = [...this.#stale];
    const wantsList = this.#wantsList || ids.length > SINGLE_READS_MAX;
    this.#stale.clear();
    this.#wantsList = false;
    this.#eventsDuringRead = [];
    await (wantsList ? this.#readList(link.signal) : this.#readItems(ids, link.signal));
    if (link !== this.#link) return;
    for (const event of this.#eventsDuringRead) this.#kind.apply(this.items, event);
    this.#eventsDuringRead = null;
    link.onChange();
  }

  async #readItems(ids, signal) {
    for (const id of ids) {
      try {
        const item = await this.#api.get(route`/v1/${this.#kind.name}/${id}`, signal);
        if (this.items.has(id) || this.items.size < ITEMS_MAX) this.items.set(id, this.#keep(item));
        else this.isCut = true;
      } catch (error) {
        if (error.status !== 404) throw error;
        this.items.delete(id);
      }
    }
  }

  async #readList(signal) {
    const { name } = this.#kind;
    const [items, unreachable] = [new Map(), new Set()];
    let next = null;
    do {
      const page = await this.#api.get(next ? route`/v1/${name}?after=${next}` : `/v1/${name}`, signal);
      for (const item of page[name]) items.set(item.id, this.#keep(item));
      for (const host of page.unreachable_hosts ?? []) unreachable.add(host);
      next = page.next;
    } while (next && items.size < ITEMS_MAX);
    Object.assign(this, { items, isLoaded: true, isCut: Boolean(next), unreachableHosts: [...unreachable] });
  }
}
