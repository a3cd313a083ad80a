// A run against time.

import { h } from "../dom.js";
import { duration } from "../words.js";
import { icon } from "./marks.js";
import { picker, remarks, stepStatus, toggle } from "./steps.js";

const TICKS = [0, 0.25, 0.5, 0.75];
const DEEPEST = 10;

const across = ({ from, to }) => ({ left: `${100 * from}%`, width: `${100 * (to - from)}%` });
const total = (waits, size) => waits.reduce((sum, wait) => sum + size(wait), 0);

/** The time at a place on the axis, on which waits for a person are not to scale. */
function secondsAt(place, { seconds, waits }) {
  const [length, width] = [(wait) => wait.seconds, (wait) => wait.to - wait.from];
  const scale = (seconds - total(waits, length)) / (1 - total(waits, width));
  const past = waits.filter(({ to }) => to <= place);
  return scale * (place - total(past, width)) + total(past, length);
}

export function timeline(data) {
  const { nodes, waits } = data;
  const ticks = TICKS.filter((at) =>
    waits.every(({ from, to }) => at < from - 0.1 || at >= to),
  ).map((at) => h("span.tick", { style: { left: `${100 * at}%` } }, duration(secondsAt(at, data))));
  const cuts = waits.map((wait) =>
    h("span.cut", { style: across(wait) }, `${duration(wait.seconds)} wait`),
  );
  const row = (node) => {
    const indent = { paddingLeft: `${Math.min(node.depth, DEEPEST) * 14}px` };
    const content = [
      h(
        "span.title",
        { style: indent },
        icon(node.kind),
        h("b", node.name),
        h("code.detail", [...remarks(node), node.detail].join(" · ")),
        stepStatus(node),
      ),
      h("span.track", h("span.span", { style: across(node) })),
      h("span.took", node.seconds !== null && duration(node.seconds)),
    ];
    return h(
      "div.line",
      { key: node.id },
      h("span.gutter", toggle(node)),
      picker(node, nodes, { class: "lane" }, content),
    );
  };
  const axis = h(
    "div.lane.axis",
    h("span", "Step"),
    h("span.track", ticks, cuts),
    h("span.took", "Took"),
  );
  return h("div.timeline", h("div.line", h("span.gutter"), axis), nodes.map(row));
}
