// The strip at the top: could a release succeed, and if not, why.
import { reach } from './api.js';
import { describe, duration, state } from './dom.js';

const CAUSES = {
  database_unavailable: 'MongoDB is unavailable',
  lock_unavailable: 'Redis is unavailable',
  chain_unavailable: 'Stellar RPC is unavailable',
  overloaded: 'this instance is shutting down',
};

/** @param {string} [name] */
const dependency = (name) => name && state(name === 'connected' || name === 'ready' ? 'good' : 'bad', name);

/** @param {string} tone @param {string} text */
function announce(tone, text) {
  const summary = document.getElementById('summary');
  // Screen readers would repeat it on every write.
  if (summary.textContent !== text) Object.assign(summary, { className: `state ${tone}`, textContent: text });
}

let hasShortfall = false;

/** `/health` is public, so only the signed-in status tells of missing money. @param {number} shortfalls */
export function noteShortfalls(shortfalls) {
  hasShortfall = shortfalls > 0;
}

export async function refreshHealth() {
  const list = document.getElementById('dependencies');
  const health = await reach('health').then((reply) => reply.json()).catch(() => null);
  if (!health?.mongodb) {
    announce('bad', 'The service cannot be reached');
    return describe(list, []);
  }
  if (health.code) announce('bad', `Releases are stopped: ${CAUSES[health.code]}`);
  else if (hasShortfall) announce('bad', 'A contract holds less than it owes');
  else if (health.redis !== 'ready') announce('warn', 'Releasing without a lock');
  else announce('good', 'Ready to release');
  describe(list, [
    ['MongoDB', dependency(health.mongodb)],
    ['Redis', dependency(health.redis)],
    ...(health.redisNodes ?? []).map((node) => [node.address, dependency(node.state)]),
    ['Stellar RPC', dependency(health.stellar)],
    ['Uptime', duration(health.uptime)],
  ]);
}
