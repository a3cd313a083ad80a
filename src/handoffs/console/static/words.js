// Numbers and times in words.

import { h } from "./dom.js";

const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
];

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const age = (moment) => (Date.now() - Date.parse(moment)) / 1000;
export const when = (moment) => new Date(moment).toISOString().replace(/T(.{8}).*/, " $1 UTC");
export const money = (usd) => (usd > 0 && usd < 0.0001 ? "<$0.0001" : `$${usd.toFixed(4)}`);

export function duration(seconds) {
  const size = Math.abs(seconds);
  const [unit, name] = UNITS.find(([each]) => size >= 2 * each) ?? [1, "s"];
  if (size < 1) return `${Math.round(seconds * 1000)} ms`;
  return `${(seconds / unit).toFixed(size < 10 ? 1 : 0)} ${name}`;
}

export function ago(moment) {
  const seconds = age(moment);
  let text = seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
  if (Math.abs(seconds) < 10) text = "just now";
  return h("time", { datetime: moment, title: when(moment) }, text);
}
