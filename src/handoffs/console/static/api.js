// Requests to the console's server.

import { route } from "./route.js";

const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.setItem("token", given);
  history.replaceState(null, "", `/${location.hash}`);
}

const GONE = "The console does not answer. Start `handoffs ui` again, and open its new address.";

/** JavaScript would round a large whole number, and a person must see the one that is sent. */
function exactly(_, value, context) {
  if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
  if (!context) throw new Error("This browser cannot show large numbers exactly. Update it.");
  return JSON.rawJSON(context.source);
}

async function request(name, params, init = {}) {
  const query = new URLSearchParams();
  for (const [key, values] of Object.entries({ ledger: route().ledger, ...params })) {
    for (const value of [values].flat()) if (value) query.append(key, value);
  }
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`/api/${name}?${query}`, { ...init, headers }).catch(() => {
    throw new Error(GONE);
  });
  const text = await response.text();
  if (response.ok) return JSON.parse(text, exactly);
  const isOurs = response.headers.get("Content-Type") === "application/json";
  throw new Error(isOurs ? JSON.parse(text).error : text);
}

export const get = (name, params = {}) => request(name, params);
export const post = (name, body) =>
  request(name, {}, { method: "POST", body: JSON.stringify(body) });

const latest = new Map();

/** As `get`, but the same request is not made twice in a row. */
export async function getOnce(name, params) {
  const key = JSON.stringify([route().ledger, params]);
  if (latest.get(name)?.key === key) return latest.get(name).data;
  const data = await get(name, params);
  latest.set(name, { key, data });
  return data;
}
