// The runs, newest first.

import { get } from "../api.js";
import { h } from "../dom.js";
import { runStatus } from "../parts/marks.js";
import { command, empty } from "../parts/notices.js";
import { amended, link } from "../route.js";
import { ago } from "../words.js";

const FILTERS = {
  "": ["All"],
  waiting: ["Waiting", "input_required"],
  active: ["Active", "running", "ready"],
  completed: ["Completed", "completed"],
  ...Object.fromEntries(
    ["Partial", "Stale", "Rejected", "Failed", "Unknown", "Canceled"].map((name) => [
      name.toLowerCase(),
      [name, name.toLowerCase()],
    ]),
  ),
};
const TYPING_MS = 150;

let typing;

export function load({ status, flow, text, before }) {
  return get("runs", {
    status: Object.hasOwn(FILTERS, status) && FILTERS[status].slice(1),
    flow,
    text,
    before,
  });
}

function search({ target }) {
  clearTimeout(typing);
  typing = setTimeout(
    () => target.isConnected && location.replace(amended({ text: target.value, before: null })),
    TYPING_MS,
  );
}

export function view({ runs, has_more }, at) {
  // What is being typed stays; otherwise the field follows the address, as after Back.
  const field = document.querySelector("input[type=search]:not(:focus)");
  if (field) field.value = at.text ?? "";
  const filters = Object.entries(FILTERS).map(([status, [name]]) => {
    const current = status === (at.status ?? "") && "true";
    return h("a", { href: amended({ status, before: null }), "aria-current": current }, name);
  });
  const label = "Search id, flow or note";
  return h(
    "div.sheet.wide",
    h(
      "div.filters",
      h("input", {
        type: "search",
        value: at.text,
        placeholder: label,
        "aria-label": label,
        "data-key": "/",
        oninput: search,
      }),
      h("nav.switcher", { "aria-label": "Status" }, filters),
      at.flow &&
        h(
          "a.tag",
          { href: amended({ flow: null, before: null }), "aria-label": "Show all flows" },
          `flow: ${at.flow} ×`,
        ),
    ),
    runs.length ? list(runs) : nothing(at),
    h(
      "nav.buttons",
      { "aria-label": "Pages" },
      at.before && h("a.button", { key: "newest", href: amended({ before: null }) }, "Newest"),
      has_more &&
        h("a.button", { key: "older", href: amended({ before: runs.at(-1).id }) }, "Older"),
    ),
  );
}

function list(runs) {
  const row = (run) =>
    h(
      "li",
      { key: run.id },
      runStatus(run),
      h("a.id", { href: link("run", { run: run.id }), "data-row": "" }, run.id),
      h(
        "a.flow",
        { href: amended({ flow: run.flow, before: null }), title: "Only this flow" },
        run.flow,
      ),
      h("span.note", note(run)),
      ago(run.updated_at),
    );
  const head = ["Status", "Run", "Flow", "Note", "Updated"].map((name) => h("span", name));
  return h("ul.runs", h("li.head", { "aria-hidden": "true" }, head), runs.map(row));
}

function note(run) {
  if (!run.orphaned) return run.note.split(" Run `handoffs ")[0];
  return run.resume ? "No process is running it." : "Its host's next identical call continues it.";
}

function nothing({ status, flow, text, before }) {
  if (status || flow || text || before)
    return empty("No run matches", h("a", { href: link("runs") }, "Show all runs"));
  return empty("No runs yet", "Start one, and it appears here.", command("handoffs run FILE.py"));
}
