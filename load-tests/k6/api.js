// What both scenarios share. BASE_URL names the service, and TOKEN is a service token if it needs one.
import crypto from 'k6/crypto';
import exec from 'k6/execution';
import http from 'k6/http';
import { Counter } from 'k6/metrics';

const ESCROW = `${__ENV.BASE_URL ?? 'http://127.0.0.1:3000'}/api/v1/escrow`;
const headers = { 'Content-Type': 'application/json', ...(__ENV.TOKEN && { Authorization: `Bearer ${__ENV.TOKEN}` }) };
const doubleReleases = new Counter('double_releases');

export const DURATION = __ENV.DURATION ?? '30s';
export const THRESHOLDS = { double_releases: [{ threshold: 'count==0', abortOnFail: true }], checks: ['rate==1'] };

http.setResponseCallback(http.expectedStatuses(200, 201, 409));

const hex = (/** @type {number} */ bytes) => crypto.hexEncode(crypto.randomBytes(bytes));

/** @returns {{_id: string, contractId: string}} a new locked escrow, with a delivery of its own */
export function fund() {
  const body = { deliveryId: hex(12), contractId: `C${hex(16)}`, transactionHash: hex(32), amount: 100, asset: 'XLM', createDelivery: {} };
  const reply = http.post(`${ESCROW}/fund`, JSON.stringify(body), { headers, tags: { name: 'fund' } });
  if (reply.status !== 201) exec.test.abort(`funding failed with ${reply.status}: ${reply.body}`);
  return reply.json('data.escrow');
}

/** Releases under each of the names at once, each with a hash of its own. @param {string[]} names */
export function release(names) {
  const body = (escrowId) => JSON.stringify({ escrowId, transactionHash: hex(32) });
  return http.batch(names.map((name) => ['POST', `${ESCROW}/release`, body(name), { headers, tags: { name: 'release' } }]));
}

/** Whether the replies and the stored escrow both show one release. @param {string} id @param {{status: number}[]} replies */
export function wasReleasedOnce(id, replies) {
  const stored = http.get(`${ESCROW}/${id}`, { headers, tags: { name: 'read' } }).json('data.escrow.transactions') ?? [];
  const counts = [replies.filter((reply) => reply.status === 200).length, stored.filter((entry) => entry.type === 'release').length];
  doubleReleases.add(counts.some((count) => count > 1) ? 1 : 0);
  return counts.every((count) => count === 1);
}
