// The keyboard. No single key decides anything: a decision takes its own button.

export const KEYS = [
  ["r i g b", "Runs, inbox, gates, bridge"],
  ["/", "Search the runs"],
  ["j k ↓ ↑", "Next or previous row or step"],
  ["→ ←", "Unfold or fold a step"],
  ["Enter", "Open it"],
  ["1 2 3 4", "Graph, timeline, changes, costs"],
  ["Tab", "On to the details and their buttons"],
  ["Esc", "Close the details, or leave a field"],
  ["?", "This list"],
];

const STEPS = { j: 1, k: -1, ArrowDown: 1, ArrowUp: -1, End: Infinity, Home: -Infinity };

function move(key, row) {
  if (!row && key.length > 1) return false; // outside a list, those keys scroll
  const rows = [...document.querySelectorAll("[data-row]")];
  const place = Math.max(0, Math.min(rows.indexOf(row) + STEPS[key], rows.length - 1));
  (row ? rows[place] : rows.find((each) => each.tabIndex === 0))?.focus();
  return true;
}

function act({ key, target }) {
  if (document.querySelector(":popover-open") && key !== "?") return false;
  if (target.matches("input, textarea, select")) {
    if (key === "Escape") target.blur();
    return key === "Escape";
  }
  if (key in STEPS) return move(key, target.closest("[data-row]"));
  const control = [...document.querySelectorAll("[data-key]")].find((it) => it.dataset.key === key);
  if (key === "Escape") document.querySelector("[data-row][aria-current]")?.focus();
  else control?.focus();
  control?.click();
  return Boolean(control);
}

addEventListener("keydown", (event) => {
  if (!event.ctrlKey && !event.metaKey && !event.altKey && act(event)) event.preventDefault();
});
