// Shows the view that the address names, and keeps it fresh.

import * as cardinality from "./cardinality.js";
import { part, refill } from "./dom.js";
import { SECOND } from "./format.js";
import * as query from "./query.js";
import { isSignedOut, signIn } from "./session.js";
import * as silent from "./silent.js";
import { choice, navigate, read } from "./state.js";
import { updateStrip } from "./strip.js";
import { showError, sleep } from "./tasks.js";

const TICK = 2 * SECOND;
const TICKS_TO_REFRESH = 5;

const QUERY_VIEW = { name: "", title: "Query", id: "query-view", show: query.show };
const VIEWS = [
  QUERY_VIEW,
  { name: "silent", title: "Silent series", id: "silent-view", show: silent.show },
  { name: "cardinality", title: "Cardinality", id: "cardinality-view", show: cardinality.show },
];

const currentView = () => VIEWS.find((view) => view.name === read().view) ?? QUERY_VIEW;

function show() {
  if (isSignedOut()) return;
  const current = currentView();
  const subject = current === QUERY_VIEW ? read().query || read().metric : current.title;
  document.title = subject ? `${subject} · tidegate` : "tidegate";
  refill(
    "views",
    VIEWS.map((view) => choice(view.title, { view: view.name }, view === current)),
  );
  for (const view of VIEWS) part(view.id).hidden = view !== current;
  showError("");
  current.show();
}

/** @param {MouseEvent} event */
function followLink(event) {
  const href = event.target instanceof Element ? event.target.closest("a")?.getAttribute("href") : null;
  if (!href?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(href);
}

/** @param {KeyboardEvent} event */
function focusEditor(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, select, textarea");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping) return;
  event.preventDefault();
  part("expression").focus();
}

/** Refreshes what can change, unless nobody is looking. The other views read every series, so they wait to be asked. */
async function keepFresh() {
  for (let tick = 1; ; tick++) {
    await sleep(TICK);
    if (isSignedOut()) return;
    if (document.hidden) continue;
    await updateStrip();
    if (currentView() === QUERY_VIEW) await query.refresh(tick % TICKS_TO_REFRESH === 0);
  }
}

addEventListener("click", followLink);
addEventListener("keydown", focusEditor);
addEventListener("popstate", show);

if (await signIn()) {
  // The status comes first, because ranges count from the server's time.
  await updateStrip();
  show();
  keepFresh();
}
