// What waits for a person. The item on show changes only when they pick another.

import { get } from "../api.js";
import { h } from "../dom.js";
import { decision } from "../parts/decision.js";
import { TITLES, request } from "../parts/item.js";
import { empty, leftOut } from "../parts/notices.js";
import { link, refresh } from "../route.js";
import { ago } from "../words.js";

let shown = null;
addEventListener("hashchange", () => (shown = null));

function showNow() {
  shown = null;
  refresh();
}

export async function load({ id }) {
  const [inbox, now] = await Promise.all([get("inbox"), id && get("item", { id })]);
  return { ...inbox, now };
}

export function view({ items, count, now }) {
  if (!now && !count)
    return empty(
      "Nothing waits for a person",
      "Approvals, questions, unknown writes and halted teams appear here.",
    );
  if (shown?.id !== now?.id) shown = now;
  const picked = items.find(({ id }) => id === now?.id);
  const entry = (item) =>
    h(
      "a",
      {
        key: item.id,
        href: link("inbox", { id: item.id }),
        "data-row": "",
        "aria-current": item === picked && "true",
        tabindex: item === (picked ?? items[0]) ? 0 : -1,
      },
      h("span.meta", h("b", TITLES[item.kind]), h("span.note", item.run), ago(item.asked_at)),
      h("span.excerpt", item.text),
    );
  const back = h("a.back", { href: link("inbox"), "data-key": "Escape" }, "← Inbox");
  return h(
    "div.panes",
    { class: now && "has-item" },
    h(
      "nav.items",
      { "aria-label": "Waiting, oldest first" },
      items.map(entry),
      leftOut(count - items.length, "newer request"),
      !count && h("p.dim", "Nothing else waits."),
    ),
    h(
      "div.canvas",
      { key: now?.id ?? "" },
      now
        ? h("div.sheet", back, request(shown), decision(shown, now, showNow))
        : empty("Pick a request", "The oldest is first."),
    ),
  );
}
