// One step: what it says, what that rests on, and what used it.

import { h } from "../dom.js";
import { amended, link, stepLink } from "../route.js";
import { duration, when } from "../words.js";
import { change } from "./changes.js";
import { USES, reading } from "./facts.js";
import { icon, status, tag, words } from "./marks.js";
import { command, leftOut, notice } from "./notices.js";
import { remarks, stepStatus } from "./steps.js";
import { call, fields, value } from "./values.js";

const section = (title, ...content) => h("section.stack", { key: title }, h("h3", title), content);

export function why(step) {
  const { label, counts } = step;
  const listed = (title, name, noun, show, none) =>
    (counts[name] > 0 || none) &&
    section(
      title,
      counts[name] ? step[name].map(show) : h("p.dim", none),
      leftOut(counts[name] - step[name].length, noun),
    );
  const isOwnReading = step.facts.some(({ id }) => id === step.id);
  const sources = step.sources.filter(({ id }) => step.facts.every((fact) => fact.id !== id));
  return h(
    "aside.why",
    { key: step.id, "aria-label": "What this step rests on", tabindex: 0 },
    h(
      "header.stack",
      h(
        "h2",
        icon(label.kind),
        label.name,
        h(
          "a.close",
          { href: amended({ step: null }), "data-key": "Escape", "aria-label": "Close" },
          icon("cross"),
        ),
      ),
      h(
        "p.meta",
        status(label.status),
        h("span", label.kind),
        h("span", when(step.started_at)),
        step.seconds !== null && h("span", duration(step.seconds)),
        remarks(label).map(tag),
      ),
    ),
    trouble(step),
    !isOwnReading && Object.keys(step.input).length > 0 && section("Input", value(step.input)),
    step.change ? section("Change", change(step.change)) : !isOwnReading && result(step),
    step.checks?.length > 0 &&
      section(
        "Checks",
        step.checks.map((each) => check(each, step.facts)),
      ),
    listed("Effects", "effects", "more effect", effect),
    listed("Asked of a person", "asked", "more request", request),
    listed("Claims", "claims", "more claim", claim),
    listed("Readings", "facts", "more reading", reading, "No recorded reading is behind this."),
    sources.length > 0 &&
      section(
        "Rests on",
        sources.map((each) => h("p", named(each))),
      ),
    listed(
      "Used by",
      "used_by",
      "more step",
      (each) => h("p.use", h("span.dim", USES[each.how]), named(each)),
      "No use is recorded.",
    ),
    command(step.command),
  );
}

function trouble({ status, label, reason, missing, notes, late }) {
  return [
    !["completed", "open"].includes(status) &&
      notice(
        "plain",
        h("p", reason.message, " ", tag(reason.code)),
        reason.trace && h("pre", reason.trace),
        missing.map((each) => h("p", `Missing: ${each}`)),
      ),
    status === "completed" &&
      label.status === "stale" &&
      notice("warn", `It was written, and later went stale: ${label.detail}.`),
    notes?.map((note) => notice("plain", note)),
    late.map(({ at, error, value: said }) =>
      notice("odd", `A late reply came at ${when(at)}, and was not used.`, error || value(said)),
    ),
  ];
}

function result(step) {
  if ("rejected_value" in step) {
    const title = step.status === "rejected" ? "Rejected value" : "Withheld value";
    return section(
      title,
      status(step.status, "Never passed on. Do not rely on it."),
      value(step.rejected_value),
    );
  }
  const [title, key] = "so_far" in step ? ["So far", "so_far"] : ["Result", "value"];
  return (
    key in step &&
    section(title, value(step[key]), step.doubt && status("not_established", step.doubt))
  );
}

function check({ name, result, cites }, facts) {
  const cited = (id) => {
    const fact = facts.find((each) => each.id === id);
    return h("a", { href: stepLink(id) }, fact ? call(fact.source, fact.scope, 80) : "a reading");
  };
  return h(
    "div.check",
    h("p", h("code", name), " ", status(result)),
    cites.slice(0, 5).map(cited),
    leftOut(cites.length - 5, "more reading"),
  );
}

function claim(step) {
  return h(
    "p.use",
    h("a.named", { href: stepLink(step.id) }, call(step.name, step.input, 80)),
    status(step.status),
  );
}

function named(label) {
  return h(
    "a.named",
    { href: stepLink(label.id) },
    icon(label.kind),
    h("b", label.name),
    h("code.detail", label.detail),
    stepStatus(label),
  );
}

function effect({ state, action, id, key, reused, run, at, by }) {
  const isUnsent = ["proposed", "approved"].includes(state);
  return h(
    "article.card",
    h("code", action),
    fields([
      ["state", status(state), isUnsent && h("span.dim", " not sent")],
      ["id", h("code", id)],
      key !== null && ["key", h("code", key)],
      by && ["by", by],
      reused && [
        "reused",
        "from run ",
        h("a", { href: link("run", { run }) }, run),
        `, ${when(at)}`,
      ],
    ]),
  );
}

function request({ id, kind, state, by, decided_at }) {
  const decided = by
    ? `${state === "used" ? "approved" : state} by ${by}, ${when(decided_at)}`
    : words(state);
  return h(
    "p",
    h("a", { href: link("inbox", { id }) }, `${kind} ${id}`),
    " ",
    h("span.dim", decided),
  );
}
