// One run: its standing, one of its four views, and the step that is picked.

import { get, getOnce } from "../api.js";
import { h } from "../dom.js";
import { changes } from "../parts/changes.js";
import { costs } from "../parts/costs.js";
import { graph, legend } from "../parts/graph.js";
import { TITLES } from "../parts/item.js";
import { runStatus, status } from "../parts/marks.js";
import { ifOrphaned, notice } from "../parts/notices.js";
import { movesFor } from "../parts/steps.js";
import { timeline } from "../parts/timeline.js";
import { why } from "../parts/why.js";
import { amended, link } from "../route.js";
import { ago, duration, money, plural } from "../words.js";

const TABS = { graph, timeline, changes, costs };

export async function load(at) {
  const head = await get("run", { run: at.run });
  const tab = Object.hasOwn(TABS, at.tab) ? at.tab : "graph";
  const same = { run: at.run, position: head.position };
  const grows = tab === "timeline" && head.seconds === null; // its open steps reach to the present
  const [data, step] = await Promise.all([
    (grows ? get : getOnce)(tab, { ...same, move: movesFor(at), last: at.last }),
    at.step && getOnce("why", { ...same, step: at.step }),
  ]);
  return { head, tab, data, step };
}

export function view({ head, tab, data, step }) {
  const tabs = Object.keys(TABS).map((name, place) => {
    const props = {
      href: amended({ tab: name }),
      "data-key": place + 1,
      "aria-current": name === tab && "page",
    };
    return h("a", props, name[0].toUpperCase() + name.slice(1));
  });
  return [
    h("header.stack", summary(head), ifOrphaned(head), ending(head), waiting(head)),
    h("div.views", h("nav.tabs", { "aria-label": "Views" }, tabs), tab === "graph" && legend()),
    h(
      "div.panes",
      h("div.canvas", { key: `${head.id} ${tab}` }, TABS[tab](data, step)),
      step && why(step),
    ),
  ];
}

function summary(run) {
  const tokens = run.usage && run.usage.input_tokens + run.usage.output_tokens;
  const facts = [
    h("a", { href: link("runs", { flow: run.flow }), title: run.where }, run.flow),
    ["started ", ago(run.started_at)],
    run.seconds !== null && `took ${duration(run.seconds)}`,
    plural(run.steps, "step"),
    tokens > 0 && plural(tokens, "token"),
    run.usage?.usd > 0 && money(run.usage.usd),
  ];
  return h(
    "div.summary",
    h("h1", run.id),
    runStatus(run),
    h(
      "p.meta",
      facts.filter(Boolean).map((fact) => h("span", fact)),
    ),
  );
}

function ending({ status, reason, items }) {
  return reason && status !== "completed" && !items.length && notice("plain", reason.message);
}

function waiting({ items, waiting }) {
  const line = ({ id, kind, text }) =>
    notice(
      "busy",
      status("input_required", TITLES[kind]),
      h("span.note", text),
      h("a.button", { key: id, href: link("inbox", { id }) }, "Review"),
    );
  return [
    items.map(line),
    waiting > items.length &&
      h("a", { href: link("inbox") }, `${plural(waiting, "request")} in all`),
  ];
}
