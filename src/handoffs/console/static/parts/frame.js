// What is around every page: the bar, the list of keys, and any problem.

import { h } from "../dom.js";
import { KEYS } from "../keys.js";
import { link } from "../route.js";
import { count } from "../words.js";
import { status } from "./marks.js";
import { notice } from "./notices.js";

const SECTIONS = { runs: "Runs", inbox: "Inbox", gates: "Gates", bridge: "Bridge" };

const badge = (ledger) => ledger?.waiting > 0 && h("span.badge", count(ledger.waiting));

export function frame({ at, ledgers, problem, isHeld }, content) {
  const ledger = ledgers.find(({ name }) => name === (at.ledger ?? "project"));
  const section = at.page === "run" ? "runs" : at.page;
  const waiting = ledger?.waiting ? `(${ledger.waiting}) ` : "";
  document.title = `${waiting}${at.run ?? SECTIONS[section] ?? "Console"} · handoffs`;
  const sections = Object.entries(SECTIONS).map(([page, name]) => {
    const props = {
      href: link(page),
      "data-key": page[0],
      "aria-current": page === section && "page",
    };
    return h("a", props, name, page === "inbox" && badge(ledger));
  });
  const bar = h(
    "header.bar",
    h("b.brand", "handoffs"),
    h("nav.tabs", { "aria-label": "Sections" }, sections),
    h("span.location", ledger && h("bdi", ledger.location)),
    ledgers.some(({ name }) => name !== "project") && switcher(ledgers, at, section),
    h("span.live", liveness(problem, isHeld)),
    h("button.help", { popovertarget: "keys", "data-key": "?", "aria-label": "Keys" }, "?"),
  );
  const keys = KEYS.map(([names, use]) => [
    h(
      "dt",
      names.split(" ").map((it) => h("kbd", it)),
    ),
    h("dd", use),
  ]);
  return [
    bar,
    h("main", { key: `${at.ledger} ${at.page}`, class: `${at.page}-page` }, content),
    h("div.problem", problem && notice("bad", problem)),
    h("div.keys", { id: "keys", popover: "auto" }, h("h2", "Keys"), h("dl.fields", keys)),
  ];
}

function switcher(ledgers, at, section) {
  const choices = ["project", "bridge"].map((name) => {
    const href = link(section, { ledger: name !== "project" && name });
    const current = name === (at.ledger ?? "project") && "true";
    const ledger = ledgers.find((each) => each.name === name);
    return h("a", { href, "aria-current": current }, name, badge(ledger));
  });
  return h("nav.switcher", { "aria-label": "Ledger" }, choices);
}

function liveness(problem, isHeld) {
  if (problem) return status("failed", "not live");
  return isHeld ? status("input_required", "held while you point") : status("running", "live");
}
