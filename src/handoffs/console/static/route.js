// Where the page is: #/PAGE?NAME=VALUE. It is all in the address, so any view can be linked to.

export function route() {
  const [page, query] = location.hash.slice(2).split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), page: page || "runs" };
}

/** The address of a page on the present ledger. */
export function link(page, params = {}) {
  const given = Object.entries({ ledger: route().ledger, ...params }).filter(([, value]) => value);
  return `#/${page}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

/** The present address, with some of its parameters changed. */
export function amended(changes) {
  const { page, ...params } = route();
  return link(page, { ...params, ...changes });
}

/** `id` is RUN/STEP, and a run's id may have slashes of its own. */
export function split(id) {
  const slash = id.lastIndexOf("/");
  return { run: id.slice(0, slash), step: id.slice(slash + 1) };
}

export function stepLink(id) {
  const { page, tab } = route();
  return link("run", { ...split(id), tab: page === "run" && tab });
}

/** Reads and draws the page again, as something that the user asked for. */
export function refresh() {
  dispatchEvent(new Event("refresh"));
}
