// The daemon's routes. They are relative to the page, so that it also works under a proxy's path.

/**
 * @typedef {{count: Value, sum: Value, hint?: string}} Histogram
 * @typedef {number | boolean | string | {float: string} | {histogram: Histogram}} Value
 * @typedef {{metric: string, labels: Record<string, string>}} Series
 * @typedef {Series & {points: {timestamp: number, fields: Record<string, Value>}[]}} SeriesPoints
 * @typedef {{series: SeriesPoints[], step?: number, next: string | null, warnings?: string[]}} Page
 * @typedef {{names: string[], next: string | null, warnings?: string[]}} Names
 * @typedef {{timestamp: number, kind: string, text: string, labels: Record<string, string>}} StoredEvent
 * @typedef {Record<string, string | number | string[]>} Parameters
 */

/**
 * @typedef {object} Status
 * @property {number} time
 * @property {number} points_accepted
 * @property {number} queue_points
 * @property {number} spool_bytes
 * @property {{up: boolean, memory_used_bytes: number, memory_max_bytes: number}} redis
 * @property {(Series & {offset_seconds: number})[]} skewed
 * @property {string | null} signed_in_as
 */

/**
 * A success in Prometheus's API.
 * @template T
 * @typedef {{data: T, warnings?: string[], infos?: string[]}} Reply
 */

/** The warning with which Prometheus's API says that there is more than `limit`. */
export const TRUNCATED = "results truncated due to limit";

/** @param {Reply<unknown>} reply */
export const isTruncated = (reply) => reply.warnings?.includes(TRUNCATED) ?? false;

/** A reply that is an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {Parameters} parameters */
export function encode(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((each) => [name, `${each}`]));
  return new URLSearchParams(pairs.filter(([, value]) => value !== "")).toString();
}

/**
 * @param {string} route
 * @param {Parameters} parameters
 */
export function address(route, parameters = {}) {
  // The document's own address may hold a token, and fetch refuses such a URL.
  const url = new URL(route, location.origin + location.pathname);
  url.search = encode(parameters);
  return url.href;
}

/** The window gets this event when the daemon does not know who is asking. */
export const UNAUTHORIZED = "unauthorized";

/** Whether the browser may ask its user for a password, and send one that it remembers. */
let usesPassword = false;

/** @param {boolean} isAllowed */
export function allowPassword(isAllowed) {
  usesPassword = isAllowed;
}

/** @type {(url: string, options: RequestInit) => Promise<Response>} */
async function send(url, options) {
  // With this header, the daemon's 401 does not make the browser ask.
  const headers = new Headers(usesPassword ? {} : { "X-Requested-With": "explorer" });
  const reply = await fetch(url, { ...options, headers }).catch(() => {
    throw options.signal?.aborted ? options.signal.reason : new Error("The daemon does not answer.");
  });
  if (reply.ok) return reply;
  if (reply.status === 401) dispatchEvent(new Event(UNAUTHORIZED));
  const { error } = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, error ?? `The reply was ${reply.status} ${reply.statusText}.`);
}

/** @type {(route: string, parameters: Parameters, signal: AbortSignal | null) => Promise<any>} */
async function get(route, parameters, signal) {
  const reply = await send(address(route, parameters), { signal });
  return reply.json();
}

/** @param {string} code */
export const beginSession = (code) => send(address("v1/session"), { method: "POST", body: JSON.stringify({ code }) });

export const endSession = () => send(address("v1/session"), { method: "DELETE" });

/** @type {(parameters: Parameters, signal: AbortSignal) => Promise<{events: StoredEvent[], next: string | null}>} */
export const events = (parameters, signal) => get("v1/events", parameters, signal);

/** @type {(parameters: Parameters, signal: AbortSignal) => Promise<Page>} */
export const query = (parameters, signal) => get("v1/query", parameters, signal);

/** @type {(kind: string, parameters: Parameters, signal: AbortSignal) => Promise<Names>} */
export const names = (kind, parameters, signal) => get(`v1/names/${kind}`, parameters, signal);

/** @type {(parameters: Parameters, signal: AbortSignal) => Promise<Page>} */
export const latest = (parameters, signal) => get("v1/latest", parameters, signal);

/** @type {(route: string, parameters: Parameters, signal: AbortSignal) => Promise<Reply<any>>} */
export const prometheus = (route, parameters, signal) => get(`api/v1/${route}`, parameters, signal);

/** How far the server's clock is ahead of the browser's. */
let clockOffset = 0;

export const now = () => Date.now() + clockOffset;

/** @param {AbortSignal | null} signal */
export async function status(signal = AbortSignal.timeout(5000)) {
  /** @type {Status} */
  const reply = await get("v1/status", {}, signal);
  clockOffset = reply.time - Date.now();
  return reply;
}
