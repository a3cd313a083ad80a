// Recorded values. With `whole` nothing is left out, as for what a person decides on.

import { h } from "../dom.js";
import { leftOut } from "./notices.js";

const MOST_CHARS = 5000;
const MOST_FIELDS = 40;
const ONE_LINE_CHARS = 60;

export const fields = (rows) =>
  h(
    "dl.fields",
    rows.filter(Boolean).map(([name, ...shown]) => [h("dt", name), h("dd", shown)]),
  );

export function value(data, whole = false) {
  const entries = data?.constructor === Object ? Object.entries(data) : [];
  if (!entries.length || entries.length > MOST_FIELDS) return json(data, whole);
  return h("div.value", fields(entries.map(([name, each]) => [name, json(each, whole)])));
}

function json(data, whole) {
  const isText = typeof data === "string" && data.includes("\n");
  let text = isText ? data : JSON.stringify(data);
  if (!isText && text.length > ONE_LINE_CHARS) text = JSON.stringify(data, null, 2);
  const shown = whole ? text : text.slice(0, MOST_CHARS);
  const block = h("pre", { class: [isText && "text", !whole && "capped"] }, shown);
  return [block, leftOut(text.length - shown.length, "more character")];
}

export function call(name, given, most = Infinity) {
  const text = Object.entries(given)
    .map(([key, each]) => `${key}=${JSON.stringify(each)}`)
    .join(", ");
  return h("code.call", h("b", name), `(${text.length > most ? `${text.slice(0, most)}…` : text})`);
}
