// The named gates: how full each is, and who is inside.

import { get } from "../api.js";
import { h } from "../dom.js";
import { status } from "../parts/marks.js";
import { empty, table } from "../parts/notices.js";
import { stepLink } from "../route.js";
import { age, ago, count, when } from "../words.js";

export const load = () => get("gates");

export function view({ gates }) {
  if (!gates.length)
    return empty(
      "No named gate has been used",
      "A gate with a name holds across all processes on this ledger, and appears here.",
    );
  return h("div.sheet", h("h1", "Gates"), gates.map(gate));
}

function gate({ name, capacity, in_use, holders, paused_until, ...counts }) {
  const holder = (each) =>
    h(
      "tr",
      h("td", h("a", { href: stepLink(each.step), "data-row": "" }, each.name)),
      h("td", each.weight),
      h("td", ago(each.since)),
    );
  return h(
    "article.card.roomy",
    { key: name },
    h(
      "div.summary",
      h("h2", name),
      h("span", `${count(in_use)} of ${count(capacity)} in use`),
      paused_until &&
        age(paused_until) < 0 &&
        status("stale", `paused until ${when(paused_until)}`),
    ),
    h(
      "div.meter.gauge",
      h("span.work", { style: { width: `${Math.min(100, (100 * in_use) / capacity)}%` } }),
    ),
    h(
      "p.meta",
      ["admitted", "refused", "proceeded"].map((each) =>
        h("span", `${count(counts[each])} ${each}`),
      ),
    ),
    holders.length > 0 && table(["Holder", "Weight", "Entered"], holders.map(holder)),
  );
}
