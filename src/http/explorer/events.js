// Reads the events that are marked on a chart.

import { events } from "./api.js";
import { messageOf } from "./tasks.js";

/**
 * @typedef {import("./answer.js").Answer} Answer
 * @typedef {import("./api.js").StoredEvent} StoredEvent
 */

const MAX_EVENTS = 1000;
const MAX_PAGES = 10;

/**
 * Signing in changes no data, and would put a mark on every chart.
 * @param {StoredEvent} event
 */
const isWorthMarking = ({ kind, labels }) => kind !== "audit" || labels.action !== "sign_in";

/**
 * Adds the events of the answer's range. If they cannot be read, the chart is still worth showing.
 * @type {(answer: Answer, signal: AbortSignal) => Promise<Answer>}
 */
export async function withEvents(answer, signal) {
  try {
    const [from, to] = [answer.range.from, answer.range.to].map((time) => new Date(time).toISOString());
    let page = await events({ from, to, limit: MAX_EVENTS }, signal);
    const marked = page.events.filter(isWorthMarking);
    for (let count = 1; page.next && marked.length < MAX_EVENTS && count < MAX_PAGES; count++) {
      page = await events({ cursor: page.next, limit: MAX_EVENTS }, signal);
      marked.push(...page.events.filter(isWorthMarking));
    }
    const cut = page.next
      ? [`Only the first ${marked.length} events are marked. Shorten the range to see others.`]
      : [];
    return { ...answer, events: marked, infos: [...answer.infos, ...cut] };
  } catch (error) {
    if (signal.aborted) throw error;
    return { ...answer, warnings: [...answer.warnings, `Events are not marked: ${messageOf(error)}`] };
  }
}
