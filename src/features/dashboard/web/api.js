// Calls to the service.
import { refuse, session, token } from './session.js';

/** @import {Data, Params, Route} from './types.js' */
/** @typedef {{timeout?: number, signal?: AbortSignal}} Limits */

/** The service itself gives a request ten seconds by default. */
const TIMEOUT_MS = 15_000;
/** Statements, files and closes read every escrow. */
export const LONG = { timeout: 16 * 60_000 };

export class Failure extends Error {
  /** @param {string} message @param {string} [code] The service's, if it answered. */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error */
export const codeOf = (error) => (error instanceof Failure ? error.code : undefined);

/** For `catch`, where it is no failure that something does not exist. @param {unknown} error */
export function ifAbsent(error) {
  if (!codeOf(error)?.match(/^(escrow|delivery)_not_found$/)) throw error;
  return undefined;
}

/** @param {string} url @param {RequestInit} [init] @param {Limits} [limits] */
export function reach(url, init = {}, { timeout = TIMEOUT_MS, signal } = {}) {
  const signals = [AbortSignal.timeout(timeout), ...(signal ? [signal] : [])];
  return fetch(url, { ...init, signal: AbortSignal.any(signals) }).catch(() => {
    throw new Failure('The service cannot be reached');
  });
}

/** A successful reply. @param {Route} route @param {Params} params @param {RequestInit} init @param {Limits} [limits] */
async function request(route, params, init, limits) {
  const path = route.replace(/{(\w+)}/g, (_, name) => encodeURIComponent(params[name] ?? ''));
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    if (value && !route.includes(`{${name}}`)) query.set(name, String(value));
  }
  const sent = token();
  const headers = { 'Content-Type': 'application/json', ...(sent && { Authorization: `Bearer ${sent}` }) };
  const reply = await reach(`api/v1/${path}${query.size ? `?${query}` : ''}`, { ...init, headers }, limits);
  if (reply.ok) return reply;
  const { message, code } = await reply.json().catch(() => ({ message: `The service answered ${reply.status}` }));
  const isTurnedAway = reply.status === 401 || (reply.status === 403 && route === 'admin/status');
  if (isTurnedAway && sent === token() && session.get().standing !== 'out') refuse(sent ? `${message}.` : '');
  throw new Failure(message, code);
}

/** Keeps the digits that a double would round. @param {Response} reply */
async function parse(reply) {
  /** @type {(key: string, value: unknown, raw?: {source?: string}) => unknown} */
  const exact = (key, value, raw) =>
    typeof value === 'number' && /^(amount|onChainId)$|Amount$/.test(key) ? (raw?.source ?? value) : value;
  return JSON.parse(await reply.text(), exact);
}

/** @template {Route} R @param {R} route @param {Params} [params] @param {Limits} [limits] @returns {Promise<Data<R>>} */
export const read = async (route, params = {}, limits = {}) =>
  (await parse(await request(route, params, {}, limits))).data;

/** Asks for a change, or with `dryRun` for its preview. A replay is about an earlier request, perhaps someone else's.
 * @template {Route} R @param {R} route @param {Params} params
 * @param {object} [body] Without one, the method is DELETE. @param {Limits} [limits]
 * @returns {Promise<{message: string, data: Data<R, 'post'>, isReplay: boolean}>} */
export async function change(route, params, body, limits) {
  try {
    const reply = await request(
      route,
      params,
      { method: body ? 'POST' : 'DELETE', body: JSON.stringify(body) },
      limits,
    );
    return { ...(await parse(reply)), isReplay: reply.headers.has('Idempotent-Replayed') };
  } catch (error) {
    if (params.dryRun || (codeOf(error) ?? 'outcome_unknown') !== 'outcome_unknown') throw error;
    throw new Failure('The outcome is unknown, because no answer came. It is safe to try again', 'outcome_unknown');
  }
}

/** How a file ends whose rows are not those of the `digest` that was given. */
const CHANGED = /\r\nCHANGED: [\w ]+\r\n$/;
const END_BYTES = 200;

/** Offers a file only once all of it has arrived.
 * @param {Route} route @param {Params} params @param {string} name */
export async function save(route, params, name) {
  const sent = token();
  const file = await (await request(route, params, {}, LONG)).blob().catch(() => {
    throw new Failure('The download failed halfway, so nothing was saved');
  });
  if (CHANGED.test(await file.slice(-END_BYTES).text())) throw new Failure('The books have changed', 'books_changed');
  // One person's file must not reach the next.
  if (sent !== token()) return;
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement('a'), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
