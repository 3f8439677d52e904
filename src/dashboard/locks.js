// The active locks, counting down, and the forced unlock.
import { call } from './api.js';
import { code, describe, element, note, rows } from './dom.js';
import { escrowLink } from './lookup.js';

/** @typedef {{escrowId: string, key: string, ttlMs: number, holder: string}} Lock */

const section = document.getElementById('locks');
const dialog = document.getElementById('confirm');
const keyOf = (/** @type {Lock} */ lock) => JSON.stringify([lock.key, lock.holder]);
/** @type {Map<string, number>} */
let expiries = new Map();

export async function refreshLocks() {
  try {
    const { locks, truncated } = await call('admin/locks');
    expiries = new Map(locks.map((lock) => [keyOf(lock), lock.ttlMs < 0 ? Infinity : performance.now() + lock.ttlMs]));
    rows(section, locks, keyOf, (lock) => [
      escrowLink(lock.escrowId),
      code(lock.holder),
      '',
      element('button', { type: 'button', ariaLabel: `Unlock ${lock.escrowId}`, onclick: () => askToUnlock(lock) }, 'Unlock'),
    ]);
    note(section, truncated ? 'The scan stopped at its limit; there may be more locks.' : locks.length ? '' : 'No locks are held.');
    countDown();
  } catch (error) {
    rows(section, []);
    note(section, `The locks cannot be listed. ${error.message}.`, true);
  }
}

export function countDown() {
  for (const row of section.querySelector('tbody').rows) {
    const left = expiries.get(row.dataset.key) - performance.now();
    row.cells[2].textContent = left === Infinity ? 'never' : left > 0 ? `${(left / 1000).toFixed(1)} s` : 'expired';
    row.cells[2].className = left === Infinity ? 'bad' : '';
  }
}

/** @param {Lock} lock */
function askToUnlock(lock) {
  describe(dialog.querySelector('dl'), [['Key', code(lock.key)], ['Holder', code(lock.holder)]]);
  dialog.returnValue = '';
  dialog.onclose = () => dialog.returnValue === 'unlock' && unlock(lock);
  dialog.showModal();
}

/** Names the holder, so that a lock which has changed hands meanwhile is left alone. @param {Lock} lock */
async function unlock(lock) {
  const path = `admin/locks/${encodeURIComponent(lock.escrowId)}?holder=${encodeURIComponent(lock.holder)}`;
  const result = await call(path, 'DELETE').then(
    () => ({ className: 'good', textContent: `Removed the lock on ${lock.escrowId}.` }),
    (error) => ({ className: 'bad', textContent: `${error.message}.` }),
  );
  Object.assign(document.getElementById('unlocked'), result);
  // The button that had the focus is about to go.
  document.getElementById('locks-title').focus();
  await refreshLocks();
}
