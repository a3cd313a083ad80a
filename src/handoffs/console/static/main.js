// Reads the present page's data and draws it, again and again as the ledger changes.

import { get } from "./api.js";
import "./keys.js";
import * as bridge from "./pages/bridge.js";
import * as gates from "./pages/gates.js";
import * as inbox from "./pages/inbox.js";
import * as run from "./pages/run.js";
import * as runs from "./pages/runs.js";
import { frame } from "./parts/frame.js";
import { empty } from "./parts/notices.js";
import { route } from "./route.js";
import { draw } from "./steady.js";

const PAGES = new Map(Object.entries({ runs, run, inbox, gates, bridge }));
const LEAST_PAUSE_MS = 300;
const RETRY_MS = 2000;

const root = document.getElementById("app");
let news = { ledgers: [] };
let shown = { address: null, content: null };
let turn = 0;
let isAskedFor = true;

async function update() {
  const [mine, at, address] = [++turn, route(), location.hash];
  const isNew = address !== shown.address;
  const page = PAGES.get(at.page) ?? runs;
  let content, problem;
  try {
    const data = await page.load(at);
    if (mine === turn) content = page.view(data, at, news.ledgers);
  } catch (error) {
    problem = error.message;
    if (!isNew) content = shown.content; // what a person is reading stays, with the problem beside it
  }
  if (mine !== turn) return;
  const state = { at, ledgers: news.ledgers, problem: content && problem };
  const drawn = frame(state, content ?? empty("This cannot be shown", problem));
  if (draw(root, drawn, isAskedFor)) shown = { address, content };
  else draw(root, frame({ ...state, isHeld: true }, shown.content), true);
  isAskedFor = false;
  if (isNew) root.querySelector("[data-row][aria-current]")?.scrollIntoView({ block: "nearest" });
}

function askedFor() {
  isAskedFor = true;
  update();
}

async function follow() {
  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  for (;;) {
    try {
      news = await get("news", { seen: news.mark });
    } catch {
      news.mark = null; // the page's own request will say what is wrong
    }
    const began = performance.now();
    await update();
    // A large, busy run gets fewer updates, so that the page stays quick to use.
    await pause(Math.max(news.mark ? LEAST_PAUSE_MS : RETRY_MS, 3 * (performance.now() - began)));
    while (document.hidden) await pause(LEAST_PAUSE_MS);
  }
}

addEventListener("hashchange", askedFor);
addEventListener("refresh", askedFor);
follow();
