// @ts-check
// Single requests to the service under test, and how long they take.
import { BASE_URL, token } from './contenders.mjs';

/** @typedef {{bearer?: string, body?: object}} Options An admin's GET, unless these say otherwise. */

/** @param {string} path @param {Options} options */
async function send(path, { bearer = token, body }) {
  const headers = { Authorization: `Bearer ${bearer}`, 'Content-Type': 'application/json' };
  const reply = await fetch(`${BASE_URL}/api/v1/${path}`, { method: body ? 'POST' : 'GET', headers, body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(`${path}: ${reply.status} ${await reply.text()}`);
  return reply;
}

/** A reply's `data`, and the milliseconds until it arrived.
 * @template Data @param {string} path @param {Options} [options] @returns {Promise<{data: Data, milliseconds: number}>} */
export async function ask(path, options = {}) {
  const began = performance.now();
  const { data } = /** @type {{data: Data}} */ (await (await send(path, options)).json());
  return { data, milliseconds: performance.now() - began };
}

/** A reply's size, and the milliseconds until its last byte. It is not kept. @param {string} path */
export async function download(path) {
  const began = performance.now();
  let bytes = 0;
  for await (const chunk of (await send(path, {})).body ?? []) bytes += chunk.length;
  return { bytes, milliseconds: performance.now() - began };
}
