// The versions of shared states and artifacts, as diffs.

import { h } from "../dom.js";
import { amended, stepLink } from "../route.js";
import { plural, when } from "../words.js";
import { status, tag } from "./marks.js";
import { empty, leftOut } from "./notices.js";

const SIGNS = { "+": "added", "-": "removed", "…": "dim" };

export function changes({ states, artifacts, more_artifacts }) {
  if (!states.length && !artifacts.length) {
    return empty(
      "No shared state and no artifact",
      "Each version of one appears here, with its diff.",
    );
  }
  const earlier = (number, noun, shown) =>
    number > 0 &&
    h("a", { href: amended({ last: 4 * shown }) }, `Show more of ${plural(number, noun)}`);
  const group = (kind, { name, count, versions }) =>
    h(
      "section.stack",
      h("h2", h("span.dim", `${kind} `), name),
      earlier(count - versions.length, "earlier version", versions.length),
      versions.map((each) => h("article.card", { key: each.version }, change(each, true))),
    );
  return h(
    "div.sheet",
    states.map((each) => group("State", each)),
    earlier(more_artifacts, "earlier artifact", artifacts.length),
    artifacts.map((each) => group("Artifact", each)),
  );
}

export function change(made, isLinked) {
  const title = `Version ${made.version}`;
  const link = made.id && isLinked && h("a", { href: stepLink(made.id), "data-row": "" }, title);
  return [
    h(
      "p.meta",
      h("b", link || title),
      h("span", made.at ? `by ${made.by}` : "initial"),
      made.at && h("span", when(made.at)),
    ),
    made.keys?.map(keyChange) ?? diff(made),
    made.made_stale?.length > 0 &&
      status("stale", `This made ${made.made_stale.join(", ")} stale.`),
  ];
}

function keyChange(made) {
  const grounds = Object.entries(made.rests_on).map(
    ([key, seen]) => `rests on ${key} as of v${seen}`,
  );
  return [
    h("p.meta", h("code", h("b", made.key)), grounds.map(tag), made.inference && tag("inference")),
    diff(made),
  ];
}

function diff({ lines, left_out }) {
  if (!lines.length) return h("p.dim", "The same as before.");
  const rows = lines.map(([sign, text]) =>
    h("div", { class: SIGNS[sign] }, h("span", sign), h("span", text)),
  );
  return [h("div.diff", rows), leftOut(left_out, "more line")];
}
