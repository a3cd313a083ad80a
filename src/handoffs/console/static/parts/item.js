// One request to a person: exactly what is asked, and the evidence for it.

import { h } from "../dom.js";
import { link } from "../route.js";
import { ago } from "../words.js";
import { evidence } from "./facts.js";
import { status } from "./marks.js";
import { value } from "./values.js";

export const TITLES = {
  approval: "Approval",
  question: "Question",
  unknown: "Unknown write",
  diverged: "Diverged run",
  halt: "Halted team",
};

export function request(item) {
  const section = (title, ...content) =>
    h("section.stack", { key: title }, h("h3", title), content);
  const facts = evidence(item);
  const run = h("a", { href: link("run", { run: item.run, step: item.step }) }, item.run);
  return [
    h(
      "header.stack",
      h("h1", TITLES[item.kind]),
      h(
        "p.meta",
        h("span", "from run ", run),
        h("span", "asked ", ago(item.asked_at)),
        h("code", item.id),
      ),
    ),
    h("p.asked", item.text),
    item.action &&
      section(
        "Action",
        h(
          "article.card.action",
          h("code", h("b", item.action)),
          item.arguments && value(item.arguments, true),
        ),
      ),
    item.kind === "unknown" &&
      h("p.meta", "Look for it at its destination. Its effect id is", h("code", item.effect)),
    item.about !== null && section("About", value(item.about, true)),
    facts.length > 0 && section("Evidence", facts),
    !facts.length &&
      item.kind === "approval" &&
      section("Evidence", status("orphaned", "None: it rests on no recorded reading.")),
  ];
}
