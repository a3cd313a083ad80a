// The controls that decide an item. Each sends the digest of the item as it was drawn.

import { post } from "../api.js";
import { h } from "../dom.js";
import { link, refresh } from "../route.js";
import { when } from "../words.js";
import { runStatus } from "./marks.js";
import { command, ifOrphaned, notice } from "./notices.js";

const AMOUNTS = { rounds: "Rounds", tokens: "Tokens", usd: "Dollars", handoffs: "Handoffs" };

let refusal = {};

async function send(item, verb, form) {
  const typed = new FormData(form);
  const given = Object.keys(AMOUNTS).filter((name) => verb === "extend" && typed.get(name));
  const amounts = Object.fromEntries(given.map((name) => [name, Number(typed.get(name))]));
  const decision = {
    id: item.id,
    digest: item.digest,
    verb,
    text: typed.get("text") ?? "",
    amounts,
  };
  refusal = await post("decide", decision).then(
    () => ({}),
    (error) => ({ id: item.id, message: error.message }),
  );
  refresh();
}

/** `item` is as it was first shown, and `now` as the ledger has it. */
export function decision(item, now, showNow) {
  const button = (verb, name, style) => {
    function onclick({ detail, currentTarget: { form } }) {
      // The second half of a double click was aimed at whatever was here before.
      if (detail < 2 && form.reportValidity()) send(item, verb, form);
    }
    return h("button", { type: "button", key: verb, class: style, onclick }, name);
  };
  const hasChanged = now.digest !== item.digest;
  const controls = h(
    "fieldset",
    { disabled: hasChanged || now.state !== "open" },
    CONTROLS[item.kind](item, button),
  );
  return h(
    "form.decision",
    { onsubmit: (event) => event.preventDefault() },
    controls,
    refusal.id === item.id && notice("bad", refusal.message),
    hasChanged &&
      notice(
        "warn",
        "This request has changed since it was shown.",
        h("button", { type: "button", onclick: showNow }, "Show it as it is now"),
      ),
    now.state !== "open" && outcome(now),
  );
}

function outcome({ state, by, decided_at, answer, standing: run }) {
  const said = answer !== null && state !== "extended" ? `: ${JSON.stringify(answer)}` : "";
  const verb = state === "used" ? "approved" : state;
  const text =
    state === "void"
      ? "Nothing waits for this any more."
      : `${verb[0].toUpperCase()}${verb.slice(1)} by ${by}, ${when(decided_at)}${said}`;
  const title = h("a", { href: link("run", { run: run.id }) }, `Run ${run.id}`);
  return [notice("plain", h("b", text), h("span", title, " ", runStatus(run))), ifOrphaned(run)];
}

const field = (label, control) => h("label", h("span", label), control);
const buttons = (...all) => h("div.buttons", all);

function answerField({ kind, schema, expects }) {
  const choices = schema?.type === "boolean" ? ["yes", "no"] : schema?.enum;
  if (!choices)
    return field(
      `Your answer (${expects})`,
      h("textarea", { name: "text", rows: 2, required: kind === "question" }),
    );
  const choice = (each) => {
    const value = typeof each === "string" ? each : JSON.stringify(each);
    return h(
      "label.choice",
      h("input", { type: "radio", name: "text", value, required: true }),
      value,
    );
  };
  return h("div.buttons", { role: "radiogroup", "aria-label": "Your answer" }, choices.map(choice));
}

function yesOrNo(item, button) {
  return [
    field("Reason, if you deny it", h("input", { name: "text", autocomplete: "off" })),
    buttons(button("approve", "Approve", "primary"), button("deny", "Deny")),
  ];
}

const CONTROLS = {
  approval: yesOrNo,
  diverged: yesOrNo,
  question: (item, button) => [answerField(item), buttons(button("answer", "Answer", "primary"))],
  unknown: (item, button) => [
    item.schema &&
      item.schema.type !== "null" &&
      field(
        `Its result, if it happened (${item.expects})`,
        h("input", { name: "text", autocomplete: "off" }),
      ),
    buttons(
      button("applied", "It happened"),
      button("not_applied", "It did not, and no longer can"),
    ),
  ],
  halt: (item, button) => [
    answerField(item),
    buttons(button("answer", "Answer")),
    h("p.dim", "Or let it go on. With no amounts, it gets as much again of what ran out."),
    h(
      "div.amounts",
      Object.entries(AMOUNTS).map(([name, label]) =>
        field(
          label,
          h("input", { name, type: "number", min: 0, step: name === "usd" ? "any" : 1 }),
        ),
      ),
    ),
    buttons(button("extend", "Extend")),
    h("p.meta", "Or stop the run for good:", command(item.cancel)),
  ],
};
