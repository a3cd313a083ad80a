// Where a run's tokens and money went.

import { h } from "../dom.js";
import { count, money, plural } from "../words.js";
import { empty, table } from "./notices.js";

const PARTS = {
  work: ["Work", "Calls that did the task."],
  coordination: ["Coordination", "Planning and delegating."],
  overhead: ["Overhead", "Instructions and tool schemas, sent with each call. An estimate."],
  waste: ["Waste", "Work that was repeated or thrown away."],
};

const tokens = (cost) => cost.input_tokens + cost.output_tokens;
const share = (part, whole) =>
  tokens(part) ? `${Math.round((100 * tokens(part)) / tokens(whole))}%` : "–";

function price(cost) {
  if (cost.usd === null) return "price unknown";
  return money(cost.usd) + (cost.unpriced_tokens ? " + unknown" : "");
}

export function costs({ run, by_worker, by_model, by_round, waste_by_cause }) {
  const { total } = run;
  if (!total.calls)
    return empty("No model was called", "Tokens and money appear here for each model call.");
  const causes = Object.entries(waste_by_cause).map(
    ([cause, cost]) => `${cause} ${share(cost, total)}`,
  );
  const tiles = Object.entries(PARTS).map(([part, [name, meaning]]) =>
    h(
      "div.card",
      h("h3", h("span.swatch", { class: part }), name),
      h("p.figure", share(run[part], total), h("small", ` ${price(run[part])}`)),
      h("p.dim", meaning, part === "waste" && causes.length > 0 && ` Here: ${causes.join(", ")}.`),
    ),
  );
  return h(
    "div.sheet",
    h(
      "h2",
      `${price(total)} for ${plural(tokens(total), "token")} in ${plural(total.calls, "model call")}`,
    ),
    h("div.tiles", tiles),
    splits("Worker", by_worker),
    splits("Model", by_model),
    by_round.some((split) => split.name) && splits("Round", by_round),
    h(
      "p.dim",
      "Shares are of tokens.",
      total.reserved_tokens > 0 &&
        ` No provider counted ${plural(total.reserved_tokens, "token")}: that is the most that was at stake.`,
    ),
  );
}

function splits(title, rows) {
  const most = Math.max(1, ...rows.map((split) => tokens(split.total)));
  const parts = Object.keys(PARTS);
  const segment = (split, part) =>
    h("span", { class: part, style: { width: `${(100 * tokens(split[part])) / most}%` } });
  const row = (split) =>
    h(
      "tr",
      h("th", { scope: "row" }, split.name || "(none)"),
      h(
        "td",
        h(
          "div.meter",
          parts.map((part) => segment(split, part)),
        ),
      ),
      parts.map((part) => h("td", share(split[part], split.total))),
      [count(split.total.calls), count(tokens(split.total)), price(split.total)].map((it) =>
        h("td", it),
      ),
    );
  const columns = [title, "", ...parts.map((part) => PARTS[part][0]), "Calls", "Tokens", "Money"];
  return h("div.splits", table(columns, rows.map(row)));
}
