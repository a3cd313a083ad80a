// A run as a graph: solid edges are handoffs, and dashed ones are evidence on its way to its user.

import { h } from "../dom.js";
import { HEIGHT, WIDTH, layout } from "./layout.js";
import { icon } from "./marks.js";
import { picker, remarks, stepStatus, toggle } from "./steps.js";

const KINDS = {
  flow: "flow",
  worker: "worker",
  source: "read",
  effect: "write",
  state: "state",
  artifact: "artifact",
  model: "model call",
};

export function graph(data, why) {
  const { places, handoffs, evidence, width, height } = layout(data);
  const linked = new Set(why && [...why.sources, ...why.used_by].map(({ id }) => id));
  const edge =
    (kind) =>
    ({ from, to, line, head, discarded }) => {
      const classes = [kind, discarded && "discarded", [from, to].includes(why?.id) && "picked"];
      return [
        h("path.line", { class: classes, d: line }),
        h("path.head", { class: classes, d: head }),
      ];
    };
  const box = (node) => {
    const { x, y } = places.get(node.id);
    const style = { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
    const content = [
      h("span.title", icon(node.kind), h("b", node.name), stepStatus(node)),
      h("code.detail", node.kind === "fold" ? "show more" : node.detail),
      remarks(node).length > 0 && h("span.remarks", remarks(node).join(" · ")),
    ];
    const props = { class: ["node", linked.has(node.id) && "linked"] };
    return h(
      "div.place",
      { key: node.id, style },
      picker(node, data.nodes, props, content),
      toggle(node),
    );
  };
  const edges = [handoffs.map(edge("handoff")), evidence.map(edge("evidence"))];
  return h(
    "div.graph",
    h("svg", { width, height, "aria-hidden": "true" }, edges),
    data.nodes.map(box),
  );
}

export function legend() {
  const line = (kind) =>
    h("svg.sample", { width: 24, height: 8 }, h("path.line", { class: kind, d: "M0 4H24" }));
  return h(
    "p.meta.legend",
    h("span", line("handoff"), "handoff"),
    h("span", line("evidence"), "evidence"),
    Object.entries(KINDS).map(([kind, name]) => h("span.kind", icon(kind), name)),
  );
}
