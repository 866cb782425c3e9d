// The daemon's routes. They are relative to the page, so that it also works under a proxy's path.

/**
 * @typedef {{count: Value, sum: Value, hint?: string}} Histogram
 * @typedef {number | boolean | string | {float: string} | {histogram: Histogram}} Value
 * @typedef {{metric: string, labels: Record<string, string>}} Series
 * @typedef {Series & {points: {timestamp: number, fields: Record<string, Value>}[]}} SeriesPoints
 * @typedef {{series: SeriesPoints[], step?: number, next: string | null, warnings?: string[]}} Page
 * @typedef {{names: string[], next: string | null, warnings?: string[]}} Names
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

/**
 * @param {string} route
 * @param {Parameters} parameters
 * @param {AbortSignal} signal
 */
async function get(route, parameters, signal) {
  const reply = await fetch(address(route, parameters), { signal }).catch(() => {
    throw signal.aborted ? signal.reason : new Error("The daemon does not answer.");
  });
  if (reply.ok) return reply.json();
  const { error } = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, error ?? `The reply was ${reply.status} ${reply.statusText}.`);
}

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

export async function status() {
  /** @type {Status} */
  const reply = await get("v1/status", {}, AbortSignal.timeout(5000));
  clockOffset = reply.time - Date.now();
  return reply;
}
