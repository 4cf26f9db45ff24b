// How values are shown.

import { element } from "./dom.js";

// Controls, marks of direction, spaces other than the plain one, and whatever else has no glyph.
const HIDDEN = String.raw`(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]`;
const PARTS = new RegExp(String.raw`((?:${HIDDEN})+)|(\n)|([ -~]+)|(?:(?!${HIDDEN})[^\n -~])+`, "gu");

function codePoints(text) {
  const digits = (letter) => letter.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return [...text].map((letter) => `U+${digits(letter)}`).join(" ");
}

/**
 * Text from a guest or a tenant, in the order of its characters and with none of them hidden.
 * Letters outside ASCII are underlined, since some look like those within.
 */
export function literal(text) {
  const shown = element("span", { class: "literal" });
  for (const [part, hidden, lineBreak, ascii] of String(text).matchAll(PARTS)) {
    if (hidden) shown.append(element("mark", {}, codePoints(part)));
    else if (lineBreak) shown.append(element("mark", {}, "↵"), "\n");
    else shown.append(ascii ?? element("u", {}, part));
  }
  return shown;
}

/** The daemon allows only letters, digits and a few signs in these. */
export function title(item) {
  return item.name ?? item.id;
}

export function plural(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const number = bytes / 1024 ** power;
  return `${Number(number.toFixed(number < 10 ? 1 : 0))} ${units[power]}`;
}

export function mebibytes(count) {
  return size(count * 2 ** 20);
}

/** In the viewer's time zone, and without the date if that is today's. */
export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
  return element("time", { datetime: time, title: time }, text);
}

/** A state or an outcome. The style sheet has the colours of those that it knows. */
export function badge(word) {
  return element("span", { class: "badge", "data-word": word }, word);
}

export function lacksScope(what, scope) {
  return element("p", { class: "empty" }, `Your token cannot ${what}: it lacks the scope “${scope}”.`);
}
