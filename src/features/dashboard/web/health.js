// Could a release succeed, and if not, why.
import { reach } from './api.js';
import { badge, facts } from './parts.js';
import { useReading } from './reading.js';
import { html } from './vendor.js';
import { duration, words } from './words.js';

/** @import {Content, Health} from './types.js' */
/** @typedef {{data?: Health, error?: string}} Reading */

/** @type {Record<string, string>} */
const CAUSES = {
  database_unavailable: 'MongoDB is unavailable',
  lock_unavailable: 'Redis is unavailable',
  chain_unavailable: 'Stellar RPC is unavailable',
  overloaded: 'this instance is shutting down',
};

/** @returns {Reading} */
export const useHealth = () => useReading('health', async () => (await reach('health')).json(), { isPublic: true });

/** @param {Reading} health @param {number} [shortfalls] `/health` is public, so it does not tell of missing money. */
export function headline({ data, error }, shortfalls) {
  function verdict() {
    if (!data && !error) return badge('', 'Checking…');
    if (error || !data?.mongodb) return badge('bad', 'The service cannot be reached');
    if (data.code) return badge('bad', `Releases are stopped: ${CAUSES[data.code] ?? words(data.code)}`);
    if (shortfalls) return badge('bad', 'A contract holds less than it owes');
    return data.redis === 'ready' ? badge('good', 'Ready to release') : badge('warn', 'Releasing without a lock');
  }
  return html`<p id="summary" role="status">${verdict()}</p>`;
}

/** @param {string | null} [name] */
const condition = (name) => name && badge(name === 'connected' || name === 'ready' ? 'good' : 'bad', name);

/** @param {Reading} health */
export const dependencies = ({ data, error }) =>
  !error &&
  data?.mongodb &&
  facts([
    ['MongoDB', condition(data.mongodb)],
    ['Redis', condition(data.redis)],
    ...(data.redisNodes ?? []).map((node) => /** @type {[string, Content]} */ ([node.address, condition(node.state)])),
    ['Stellar RPC', condition(data.stellar)],
    ['Uptime', duration(data.uptime)],
  ]);
