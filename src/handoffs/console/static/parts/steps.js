// What the graph and the timeline share: how a step is named, picked, folded and unfolded.

import { h } from "../dom.js";
import { refresh, route, split, stepLink } from "../route.js";
import { count } from "../words.js";
import { status, tone, words } from "./marks.js";

const MOVES_KEPT = 200; // they travel in the address of each request

let folding = { moves: [] };

function remember(move) {
  const others = folding.moves.filter((each) => each !== move || move.startsWith("more:"));
  folding.moves = [...others, move].slice(-MOVES_KEPT);
}

/** What has been folded and unfolded in this run. A step that has been picked stays in view. */
export function movesFor({ run, step }) {
  if (folding.run !== run) folding = { run, moves: [] };
  if (step && folding.step !== step) remember(`show:${step}`);
  folding.step = step;
  return folding.moves;
}

function make(move, node) {
  remember(`${move}:${split(node.id).step}`);
  refresh();
}

export function remarks(node) {
  return [
    node.effect?.replace("_", " "),
    node.round > 0 && `round ${node.round}`,
    node.attempt > 1 && `attempt ${node.attempt}`,
    node.inference && "inference",
    node.late && "late reply",
  ].filter(Boolean);
}

export function stepStatus(node) {
  return status(node.status, node.status === "completed" ? "" : undefined);
}

/** The control that picks a step or, for a fold, shows more of it. One in `nodes` takes the Tab key. */
export function picker(node, nodes, props, ...content) {
  const { run, step } = route();
  const picked = nodes.find(({ id }) => id === `${run}/${step}`);
  const said = [node.kind, node.name, node.detail, words(node.status), ...remarks(node)];
  const common = {
    class: [
      props.class,
      node.kind,
      tone(node.status),
      node.status,
      node.discarded && "discarded",
    ].flat(),
    "data-row": node.id,
    "aria-current": node === picked && "true",
    "aria-expanded": node.children > 0 && String(node.opened),
    "aria-label": said.filter(Boolean).join(", "),
    tabindex: node === (picked ?? nodes[0]) ? 0 : -1,
    onkeydown: (event) => onArrow(event, node),
  };
  if (node.kind === "fold")
    return h("button", { ...common, onclick: () => make("more", node) }, content);
  return h("a", { ...common, href: stepLink(node.id) }, content);
}

function onArrow(event, node) {
  if (event.altKey || event.metaKey || !["ArrowLeft", "ArrowRight"].includes(event.key)) return;
  event.preventDefault();
  const rows = [...document.querySelectorAll("[data-row]")];
  if (event.key === "ArrowLeft") {
    if (node.children && node.opened) make("close", node);
    else rows.find((row) => row.dataset.row === node.parent)?.focus();
  } else if (node.children) {
    if (node.opened) rows[rows.indexOf(event.currentTarget) + 1].focus();
    else make("open", node);
  }
}

export function toggle(node) {
  if (!node.children) return null;
  const props = {
    class: node.hides_trouble && "warn",
    tabindex: -1,
    "aria-label": `${node.opened ? "Fold" : "Unfold"} ${node.name}`,
    onclick: () => make(node.opened ? "close" : "open", node),
  };
  return h(
    "button.toggle",
    props,
    node.opened ? "−" : `+${count(node.children)}`,
    node.hides_trouble && "!",
  );
}
