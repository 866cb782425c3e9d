// Reads the events that are marked on a chart.

import { events } from "./api.js";
import { messageOf } from "./tasks.js";

/**
 * @typedef {import("./answer.js").Answer} Answer
 * @typedef {import("./api.js").StoredEvent} StoredEvent
 */

const MAX_EVENTS = 1000;

/**
 * Signing in changes no data, and would put a mark on every chart.
 * @param {StoredEvent} event
 */
const isSignIn = ({ kind, labels }) => kind === "audit" && labels.action === "sign_in";

/**
 * Adds the events of the answer's range. If they cannot be read, the chart is still worth showing.
 * @type {(answer: Answer, signal: AbortSignal) => Promise<Answer>}
 */
export async function withEvents(answer, signal) {
  try {
    const [from, to] = [answer.range.from, answer.range.to].map((time) => new Date(time).toISOString());
    const page = await events({ from, to, limit: MAX_EVENTS }, signal);
    const cut = page.next ? [`Only the first ${MAX_EVENTS} events are marked. Shorten the range to see others.`] : [];
    return { ...answer, events: page.events.filter((event) => !isSignIn(event)), infos: [...answer.infos, ...cut] };
  } catch (error) {
    if (signal.aborted) throw error;
    return { ...answer, warnings: [...answer.warnings, `Events are not marked: ${messageOf(error)}`] };
  }
}
