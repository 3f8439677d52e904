// Calls to the service, and the token that they carry.
const TOKEN_KEY = 'escrow-release-token';
const TIMEOUT_MS = 10_000;

/** Fires `refused`, with the message as its detail, when the token is missing or will not do. */
export const session = new EventTarget();

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** @param {string | null} token */
export function keepToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

/** @param {string} path @param {RequestInit} [options] @returns {Promise<Response>} */
export function reach(path, options) {
  return fetch(path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error('The service cannot be reached');
  });
}

/** A reply's `data`. A failure is thrown, with its `code`. @param {string} path @returns {Promise<any>} */
export async function call(path, method = 'GET') {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` } : {};
  const reply = await reach(`api/v1/${path}`, { method, headers });
  const body = await reply.text().then(parse).catch(() => ({ message: `The service answered ${reply.status}` }));
  if (reply.ok && body.data) return body.data;
  if (reply.status === 401 || reply.status === 403) session.dispatchEvent(new CustomEvent('refused', { detail: body.message }));
  throw Object.assign(new Error(body.message), { code: body.code });
}

/** Keeps the digits that a double would round. @param {string} json */
function parse(json) {
  return JSON.parse(json, (key, value, raw) => (key === 'amount' || key === 'onChainId' ? raw?.source ?? value : value));
}
