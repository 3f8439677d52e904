// The active locks, counting down, and the forced unlock.
import { call, change, session } from './api.js';
import { flag } from './attention.js';
import { ask, code, duration, element, note, report, rows } from './dom.js';
import { escrowLink } from './entries.js';

/** @typedef {{escrowId: string, key: string, ttlMs: number, holder: string}} Lock */

/** No request holds a lock this long. */
const STUCK_MS = 30_000;
/** Nor is one taken for this long. */
const MAX_USUAL_TTL_MS = 60_000;
const KNOWN_KEY = 'escrow-release-locks';
const section = document.getElementById('locks');
const keyOf = (/** @type {Lock} */ lock) => JSON.stringify([lock.key, lock.holder]);
/** It outlives a reload. @type {Map<string, {firstSeen: number, expiry: number}>} */
let known = new Map(JSON.parse(sessionStorage.getItem(KNOWN_KEY)));

session.addEventListener('changed', () => {
  rows(section, []);
  sessionStorage.removeItem(KNOWN_KEY);
});

export async function refreshLocks() {
  try {
    const { locks, truncated } = await call('admin/locks');
    const now = Date.now();
    const timesOf = (lock) => ({ firstSeen: known.get(keyOf(lock))?.firstSeen ?? now, expiry: lock.ttlMs < 0 ? Infinity : now + lock.ttlMs });
    known = new Map(locks.map((lock) => [keyOf(lock), timesOf(lock)]));
    sessionStorage.setItem(KNOWN_KEY, JSON.stringify([...known]));
    const isStuck = (lock) => lock.ttlMs < 0 || lock.ttlMs > MAX_USUAL_TTL_MS || now - known.get(keyOf(lock)).firstSeen > STUCK_MS;
    // Those that never expire, then the longest held, then those with the most time left.
    const ranks = (lock) => [Number(lock.ttlMs >= 0), known.get(keyOf(lock)).firstSeen, -lock.ttlMs];
    locks.sort((a, b) => ranks(a).map((rank, i) => rank - ranks(b)[i]).find(Boolean) ?? 0);
    rows(section, locks, keyOf, (lock) => [
      escrowLink(lock.escrowId),
      code(lock.holder),
      '',
      element('button', { type: 'button', ariaLabel: `Unlock ${lock.escrowId}`, onclick: () => unlock(lock) }, 'Unlock'),
    ]);
    note(section, truncated ? 'The scan stopped at its limit; there may be more locks.' : locks.length ? '' : 'No locks are held.');
    flag('locks', locks.filter(isStuck).length, 'Stuck locks');
    countDown();
  } catch (error) {
    rows(section, []);
    note(section, `The locks cannot be listed. ${error.message}.`, true);
  }
}

export function countDown() {
  for (const row of section.querySelector('tbody').rows) {
    const left = known.get(row.dataset.key).expiry - Date.now();
    row.cells[2].textContent = left === Infinity ? 'never' : left > 10 * MAX_USUAL_TTL_MS ? duration(left / 1000) : left > 0 ? `${(left / 1000).toFixed(1)} s` : 'expired';
    row.cells[2].className = left > MAX_USUAL_TTL_MS ? 'bad' : '';
  }
}

/** Names the holder, so that a lock which has changed hands meanwhile is left alone. @param {Lock} lock */
async function unlock(lock) {
  if (!(await ask('confirm-unlock', [['Key', code(lock.key)], ['Holder', code(lock.holder)]]))) return;
  const path = `admin/locks/${encodeURIComponent(lock.escrowId)}?holder=${encodeURIComponent(lock.holder)}`;
  await report(section, change(path, undefined, 'DELETE'), `Removed the lock on ${lock.escrowId}.`);
  await refreshLocks();
}
