// The MCP bridge's servers.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { status } from "../parts/marks.js";
import { command, empty, notice } from "../parts/notices.js";
import { fields } from "../parts/values.js";
import { link, refresh } from "../route.js";
import { count, plural } from "../words.js";

const recycled = new Map(); // by server: what became of the last order from this page

async function recycle(name) {
  recycled.set(name, notice("busy", "Recycling. Calls in flight get time to end."));
  refresh();
  const said = await post("recycle", { server: name }).then(
    () => notice("plain", "Recycled. The next call gets a new process."),
    (error) => notice("bad", error.message),
  );
  recycled.set(name, said);
  refresh();
}

export const load = () => get("bridge");

export function view({ bridge }, at, ledgers) {
  if (!bridge)
    return empty(
      "The bridge is not running",
      "It keeps MCP servers running for any host.",
      command("handoffs bridge start"),
    );
  const ledger = ledgers.find(({ location }) => location === bridge.ledger);
  const inbox = ledger
    ? h(
        "a",
        { href: link("inbox", { ledger: ledger.name !== "project" && ledger.name }) },
        `${plural(ledger.waiting, "request")} waiting`,
      )
    : ["They are on another ledger: ", command(bridge.console)];
  return h(
    "div.sheet",
    h("h1", "Bridge"),
    fields([
      ["address", h("code", bridge.url), h("span.dim", ` process ${bridge.pid}`)],
      bridge.config && ["configuration", h("code", bridge.config)],
      ["approvals", inbox],
    ]),
    bridge.problem && notice("bad", `The latest configuration was refused: ${bridge.problem}`),
    bridge.servers.length ? bridge.servers.map(server) : h("p.dim", "It has no servers."),
  );
}

function server({ name, health, last_failure, processes, clients, ...counts }) {
  const props = { type: "button", "aria-label": `Recycle ${name}`, onclick: () => recycle(name) };
  return h(
    "article.card.roomy",
    { key: name },
    h(
      "div.summary",
      h("h2", name),
      status(health),
      health === "unknown" && h("span.dim", "Nothing has called it."),
      h("button.last", props, "Recycle"),
    ),
    fields([
      [
        "clients",
        clients.join(", ") || "none",
        h("span.dim", ` · ${plural(counts.sessions, "session")}`),
      ],
      ["processes", processes.join(", ") || "none", h("span.dim", ` · ${count(counts.warm)} warm`)],
      [
        "calls",
        `${count(counts.in_flight)} in flight, ${count(counts.answers)} answered, ${count(counts.failures)} failed`,
      ],
      last_failure && ["last failure", h("pre", last_failure)],
    ]),
    recycled.get(name),
  );
}
