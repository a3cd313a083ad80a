// Readings: what a source answered, with the times at which it was true, read and used.

import { h } from "../dom.js";
import { stepLink } from "../route.js";
import { age, ago, duration, when } from "../words.js";
import { status } from "./marks.js";
import { call, fields, value } from "./values.js";

export const USES = {
  cited: "cited by",
  rested_on: "relied on by",
  handed: "handed to",
  received: "received by",
  shown: "shown to a person by",
  stored: "stored as",
  read: "read by",
  had: "in hand for",
};

const HEARSAY = "Hearsay: it supports no claim.";

function limit({ final, max_age }) {
  if (final) return "final";
  return max_age === null ? "no age limit" : `good for ${duration(max_age)}`;
}

function origin({ origin, version, revision }) {
  return [origin, version && `version ${version}`, `revision ${revision}`]
    .filter(Boolean)
    .join(", ");
}

function use({ at, how, by, name, age, freshness }) {
  const verdict = `${freshness === "holds" ? "fresh" : freshness.replace("_", " ")} at ${duration(age)} old`;
  const user = h("a", { href: stepLink(by) }, name);
  return h("p", when(at), h("br"), `${USES[how]} `, user, " ", status(freshness, verdict));
}

export function reading(fact) {
  return h(
    "article.card.reading",
    { key: fact.id },
    h("a", { href: stepLink(fact.id) }, call(fact.source, fact.scope, 200)),
    fact.rejected && status("rejected", "It failed a check. Do not rely on it."),
    fact.hearsay && status("not_established", HEARSAY),
    value(fact.value),
    fields([
      ["origin", origin(fact)],
      ["as of", when(fact.as_of), h("span.dim", ` · ${limit(fact)}`)],
      ["read", when(fact.read_at)],
      ["used", fact.uses.length ? fact.uses.map(use) : h("span.dim", "No use is recorded.")],
    ]),
  );
}

/** What a person decides on. A reading that replaces one of `before` stands beside it. */
export function evidence({ evidence, before }) {
  const subject = (fact) => JSON.stringify([fact.source, fact.scope]);
  const [old, now] = [before, evidence].map(
    (facts) => new Map(facts.map((it) => [subject(it), it])),
  );
  return [...new Map([...old, ...now])].map(([key, fact]) =>
    h(
      "article.card",
      h("a", { href: stepLink(fact.id) }, call(fact.source, fact.scope)),
      old.has(key)
        ? compared(old.get(key), now.get(key))
        : [value(fact.value, true), standing(fact)],
    ),
  );
}

function standing(fact) {
  const isPast = !fact.final && fact.max_age !== null && age(fact.as_of) > fact.max_age;
  return h(
    "p.meta",
    h("span", "as of ", ago(fact.as_of)),
    isPast
      ? status("stale", `past its limit of ${duration(fact.max_age)}`)
      : h("span", limit(fact)),
    h("span", origin(fact)),
    fact.hearsay && status("not_established", HEARSAY),
  );
}

function compared(old, now) {
  const areRecords = [old, now].every((fact) => fact?.value?.constructor === Object);
  const differs = (name) => JSON.stringify(old.value[name]) !== JSON.stringify(now.value[name]);
  const changed = areRecords ? Object.keys({ ...old.value, ...now.value }).filter(differs) : [];
  const side = (title, fact) =>
    h(
      "div",
      h("h4", title),
      fact ? [value(fact.value, true), standing(fact)] : "It could not be read again.",
    );
  return [
    changed.length > 0 && status("stale", `Changed: ${changed.join(", ")}`),
    h("div.sides", side("Before", old), side("Now", now)),
  ];
}
