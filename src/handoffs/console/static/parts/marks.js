// Statuses and kinds. Each has a shape and a word, so that colour is never the only sign.

import { h } from "../dom.js";

const RING = "M8 2.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 1 0 0-11";
const ICONS = {
  tick: "M3 8.5l3.5 3.5l6.5-8",
  cross: "M4 4l8 8M12 4l-8 8",
  clock: `${RING}M8 5v3.3l2 1.2`,
  half: `${RING}M8 2.5v11M10.3 3.5v9`,
  dash: "M4 8h8",
  ring: RING,
  pause: "M6 3.5v9M10 3.5v9",
  alert: "M8 2.5l6 11h-12zM8 7v2.5M8 11.6v.1",
  question: "M5.3 5.7a2.7 2.7 0 1 1 4 2.4c-.9.5-1.3 1-1.3 2M8 13v.1",
  flow: "M2 4h12M7 4v8h7M12 2l2 2l-2 2M12 10l2 2l-2 2",
  worker: "M8 2.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 1 0 0-5M3 13.5a5 3.7 0 0 1 10 0z",
  source: "M3 4c0 2.4 10 2.4 10 0s-10-2.4-10 0v8c0 2.4 10 2.4 10 0v-8M3 8c0 2.4 10 2.4 10 0",
  effect: "M9 1.5l-5.5 7.5h4l-.5 5.5l5.5-7.5h-4z",
  model: "M2.5 3h11v8h-6l-3 2.5v-2.5h-2z",
  state: "M8 2.5l6 3l-6 3l-6-3zM2 10l6 3l6-3",
  artifact: "M4 2h5l3.5 3.5v8.5h-8.5zM9 2v3.5h3.5",
  fold: "M3 4.5h10M3 8h10M3 11.5h10",
};
ICONS.sleep = ICONS.clock;

// By status: its tone, its icon and, if they are not its name, its words.
const STATUSES = {
  completed: ["good", "tick"],
  holds: ["good", "tick"],
  submitted: ["good", "tick"],
  confirmed: ["good", "tick"],
  ok: ["good", "tick"],
  partial: ["warn", "half"],
  stale: ["warn", "clock"],
  orphaned: ["warn", "alert", "no process"],
  rejected: ["bad", "cross"],
  does_not_hold: ["bad", "cross"],
  failed: ["bad", "alert"],
  failing: ["bad", "alert"],
  unknown: ["odd", "question"],
  not_established: ["odd", "question"],
  sent: ["odd", "question"],
  canceled: ["idle", "dash"],
  not_applied: ["idle", "dash"],
  compensated: ["idle", "dash"],
  pruned: ["idle", "dash"],
  input_required: ["busy", "pause", "waiting"],
};

const looks = (name) => STATUSES[name] ?? ["busy", "ring"];

export const tone = (name) => looks(name)[0];
export const words = (name) => looks(name)[2] ?? name.replaceAll("_", " ");

export function icon(name) {
  const path = h("path", { d: ICONS[name] ?? ICONS.dash });
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, path);
}

export function status(name, text = words(name)) {
  return h("span.status", { class: tone(name) }, icon(looks(name)[1]), text);
}

export function runStatus(run) {
  if (!run.orphaned) return status(run.status);
  return run.resume ? status("orphaned") : status("input_required", "waits for host");
}

export const tag = (text) => h("span.tag", text);
