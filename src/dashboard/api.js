// Calls to the service, and the token that they carry.
const TOKEN_KEY = 'escrow-release-token';
const CALLER_KEY = 'escrow-release-caller';
const TIMEOUT_MS = 10_000;
/** The service itself gives a change ten seconds by default. */
const CHANGE_TIMEOUT_MS = 15_000;
/** Totals and exports read every escrow. */
export const LONG_TIMEOUT_MS = 600_000;

/** Fires `refused`, with the message as its detail, when the token is missing or will not do, and
 * `changed` when another token takes its place. Each section then forgets what it shows. */
export const session = new EventTarget();
let calls = new AbortController();

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** Whose token it is, once the service has said so. @returns {{userId: string, role: string} | null} */
export const knownCaller = () => JSON.parse(sessionStorage.getItem(CALLER_KEY));

/** @param {{userId: string, role: string}} caller */
export const keepCaller = (caller) => sessionStorage.setItem(CALLER_KEY, JSON.stringify(caller));

/** @param {string | null} token */
export function keepToken(token) {
  sessionStorage.removeItem(CALLER_KEY);
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
  // An answer to the last person must not reach the next one's page.
  calls.abort();
  calls = new AbortController();
  session.dispatchEvent(new Event('changed'));
}

/** @param {string} path @param {RequestInit} [options] @returns {Promise<Response>} */
export function reach(path, { signal = AbortSignal.timeout(TIMEOUT_MS), ...options } = {}) {
  return fetch(path, { ...options, signal }).catch(() => {
    throw new Error('The service cannot be reached');
  });
}

/** A successful reply. A failure is thrown, with its `code`.
 * @param {string} path @param {{method?: string, body?: object, timeout?: number}} [options] @returns {Promise<Response>} */
export async function request(path, { method = 'GET', body, timeout = TIMEOUT_MS } = {}) {
  const headers = { 'Content-Type': 'application/json' };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`;
  const signal = AbortSignal.any([calls.signal, AbortSignal.timeout(timeout)]);
  const reply = await reach(`api/v1/${path}`, { method, headers, signal, body: JSON.stringify(body) });
  if (reply.ok) return reply;
  const { message, code } = await reply.json().catch(() => ({ message: `The service answered ${reply.status}` }));
  if (reply.status === 401 || reply.status === 403) session.dispatchEvent(new CustomEvent('refused', { detail: message }));
  throw Object.assign(new Error(message), { code });
}

/** A reply's `data`. @type {(...args: Parameters<typeof request>) => Promise<any>} */
export const call = async (path, options) => parse(await (await request(path, options)).text()).data;

/** A whole reply to a request that changes something. Without one, nobody knows whether it did.
 * @param {string} path @param {object} [body] @param {string} [method] @returns {Promise<{message: string, data: any}>} */
export async function change(path, body, method = 'POST') {
  try {
    return parse(await (await request(path, { method, body, timeout: CHANGE_TIMEOUT_MS })).text());
  } catch (error) {
    if (error.code && error.code !== 'outcome_unknown') throw error;
    throw new Error('The outcome is unknown, because no answer came. Look again before you repeat it');
  }
}

/** Keeps the digits that a double would round. @param {string} json */
function parse(json) {
  return JSON.parse(json, (key, value, raw) => (/^(amount|onChainId)$|Amount$/.test(key) ? raw?.source ?? value : value));
}
