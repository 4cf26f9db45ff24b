// Making and updating elements. Strings only ever become text nodes: the page's policy forbids HTML.

const NOTICE_MS = 6000;

/** An attribute named "on…" is a listener. False, null and undefined are left out everywhere. */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (isPresent(value)) made.setAttribute(name, value === true ? "" : value);
  }
  return fill(made, ...children);
}

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return parent;
}

function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

export function button(label, onclick, attributes = {}) {
  return element("button", { type: "button", onclick, ...attributes }, label);
}

export function quiet(...children) {
  return element("span", { class: "quiet" }, children);
}

export function table(name, headings, body) {
  const cells = headings.map((heading) => element("th", { scope: "col" }, heading));
  return element("table", { class: name }, element("thead", {}, element("tr", {}, cells)), body);
}

/** A list of [name, value], without those that have no value. */
export function facts(pairs) {
  const items = pairs
    .filter(([, value]) => isPresent(value))
    .map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  return element("dl", {}, items);
}

const builtFrom = new WeakMap();

/**
 * Makes `parent` hold one child for each item, which has an `id`. A child is built again only if
 * its item has changed, so that a live update takes away neither the focus nor a click.
 */
export function showItems(parent, items, build) {
  const old = new Map([...parent.children].map((child) => [builtFrom.get(child).id, child]));
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const focusedIn = [...old].find(([, child]) => child.contains(focused))?.[0];
  const children = items.map((item) => {
    const text = JSON.stringify(item);
    if (builtFrom.get(old.get(item.id))?.text === text) return old.get(item.id);
    const child = build(item);
    builtFrom.set(child, { id: item.id, text });
    return child;
  });
  for (const child of old.values()) if (!children.includes(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index]);
  });
  if (!focused || focused === document.activeElement) return;
  const successor = children[items.findIndex((item) => item.id === focusedIn)];
  const controls = [...(successor?.querySelectorAll("a, button") ?? [])];
  const same = controls.find((control) => control.textContent === focused.textContent);
  (same ?? document.querySelector("main")).focus({ preventScroll: true });
}

/** Shows a long list a page at a time. `slice` gives the items of the present page. */
export function pager(size, onTurn) {
  let page = 0;
  let last = 0;
  const turn = (step) => () => {
    page = Math.max(0, Math.min(page + step, last));
    onTurn();
  };
  const [previous, next, place] = [button("Previous", turn(-1)), button("Next", turn(1)), quiet()];
  const root = element("div", { class: "pager", hidden: true }, previous, place, next);
  const slice = (items) => {
    last = Math.max(0, Math.ceil(items.length / size) - 1);
    page = Math.min(page, last);
    const shown = items.slice(page * size, (page + 1) * size);
    root.hidden = last === 0;
    previous.ariaDisabled = page === 0;
    next.ariaDisabled = page === last;
    place.textContent = `${page * size + 1}–${page * size + shown.length} of ${items.length}`;
    return shown;
  };
  return { root, slice, rewind: () => (page = 0) };
}

let noticeTimer;

/** Says for a moment that something is done. */
export function notify(text) {
  const notice = document.getElementById("done");
  notice.textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), NOTICE_MS);
}
