// Draws the page so that an update never takes a control from under the pointer, or drops the focus.

import { patch } from "./dom.js";

const CONTROLS = "a, button, input, select, textarea, label, summary";

let pointer = null;
addEventListener(
  "pointermove",
  (event) => (pointer = event.pointerType === "touch" ? null : event),
);
document.documentElement.addEventListener("pointerleave", () => (pointer = null));
addEventListener("keydown", () => (pointer = null));

function pointedAt() {
  return pointer && document.elementFromPoint(pointer.clientX, pointer.clientY)?.closest(CONTROLS);
}

let present = [];

/** False if it was put off. That is tried and undone before the browser paints, so none of it shows. */
export function draw(root, children, isAskedFor) {
  const focused = [];
  for (let node = document.activeElement; node; node = node.parentElement) focused.push(node);
  const control = pointedAt();
  patch(root, children);
  const isSteady = isAskedFor || !control || control === pointedAt();
  if (isSteady) present = children;
  else patch(root, present);
  // If the focused element has gone, the keyboard goes on from the nearest one around it.
  const heir = focused.find((node) => node.isConnected && !node.matches(":disabled"));
  if (heir && heir !== document.activeElement) {
    if (!heir.matches(`${CONTROLS}, [tabindex]`)) heir.tabIndex = -1;
    heir.focus({ preventScroll: true });
  }
  return isSteady;
}
