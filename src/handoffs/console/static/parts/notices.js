// What the page says in its own voice: that there is nothing, or what to do next.

import { h } from "../dom.js";
import { age, plural } from "../words.js";
import { status } from "./marks.js";

const PICK_UP_S = 2; // within which a process that watches the ledger takes a run

export const empty = (title, ...text) =>
  h(
    "div.empty",
    h("h2", title),
    text.map((it) => h("p", it)),
  );
export const leftOut = (number, noun) => number > 0 && h("p.dim", `And ${plural(number, noun)}.`);

export function notice(tone, ...content) {
  return h("div.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, content);
}

export function command(text) {
  async function copy({ currentTarget: button }) {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  }
  return h("span.command", h("code", text), h("button", { type: "button", onclick: copy }, "Copy"));
}

export function ifOrphaned(run) {
  if (!run.orphaned) return null;
  if (!run.resume)
    return notice(
      "plain",
      "This is a host's call through the bridge. It goes on when that host makes the same call again.",
    );
  if (age(run.updated_at) < PICK_UP_S)
    return notice("busy", status("ready", "Waiting for a process."));
  const lack = status("orphaned", "No process is running this run.");
  return notice("warn", lack, "It stays as it is until you continue it:", command(run.resume));
}

export function table(columns, rows) {
  const head = columns.map((name) => h("th", { scope: "col" }, name));
  return h("table", h("thead", h("tr", head)), h("tbody", rows));
}
