// The active locks, counting down, and the forced unlock.
import { change, read } from './api.js';
import { ask } from './dialog.js';
import { button, card, caution, code, escrowLink, facts, hint, problem, progress, table } from './parts.js';
import { useReading } from './reading.js';
import { isAdmin, session } from './session.js';
import { h, html, useEffect, useState } from './vendor.js';
import { duration } from './words.js';

/** @import {Escrow, Lock} from './types.js' */

/** No request holds a lock this long. */
const STUCK_MS = 30_000;
/** Nor is one taken for this long. */
const MAX_USUAL_TTL_MS = 60_000;
const SHOWN = 20;
/** When each lock was first seen. It outlives a reload. */
const SEEN_KEY = 'escrow-release-locks';

export const seesLocks = () => isAdmin() || session.get().caller?.role === 'support';
const keyOf = (/** @type {Lock} */ lock) => JSON.stringify([lock.key, lock.holder]);

/** @param {AbortSignal} signal */
async function load(signal) {
  const { locks, truncated } = seesLocks()
    ? await read('admin/locks', {}, { signal })
    : { locks: [], truncated: false };
  /** @type {Record<string, number>} */
  const seen = JSON.parse(sessionStorage.getItem(SEEN_KEY) ?? '{}');
  const now = Date.now();
  const timed = locks.map((lock) => {
    const [since, expiry] = [seen[keyOf(lock)] ?? now, lock.ttlMs < 0 ? Infinity : now + lock.ttlMs];
    return { ...lock, since, expiry, isStuck: expiry - now > MAX_USUAL_TTL_MS || now - since > STUCK_MS };
  });
  sessionStorage.setItem(SEEN_KEY, JSON.stringify(Object.fromEntries(timed.map((it) => [keyOf(it), it.since]))));
  timed.sort((a, b) => Number(b.isStuck) - Number(a.isStuck) || a.since - b.since || b.expiry - a.expiry || 0);
  return { locks: timed, truncated };
}

export const useLocks = () => useReading('locks', load);

/** @param {{expiry: number}} props */
function Countdown({ expiry }) {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => tick(Date.now()), 100);
    return () => clearInterval(timer);
  }, []);
  const seconds = (expiry - Date.now()) / 1000;
  const usual = seconds > 0 ? `${seconds.toFixed(1)} s` : 'expired';
  const text = seconds === Infinity ? 'never' : seconds > 600 ? duration(seconds) : usual;
  return html`<span class=${seconds * 1000 > MAX_USUAL_TTL_MS ? 'bad' : ''}>${text}</span>`;
}

/** Names the holder, so that a lock which has changed hands meanwhile is left alone. @param {Lock} lock */
const unlock = ({ key, holder, escrowId }) =>
  ask({
    title: 'Remove this lock?',
    about: [
      facts([
        ['Key', code(key)],
        ['Holder', code(holder)],
      ]),
      hint(`This service cannot release twice because of it. If the Node backend holds the lock, make sure that it has
        stopped. The removal is audited under your name.`),
    ],
    action: 'Remove lock',
    isGrave: true,
    submit: () => change('admin/locks/{escrowId}', { escrowId, holder }).then(() => `Removed the lock on ${escrowId}.`),
  });

/** The locks on one escrow. The Node backend locks it under whichever name it was given.
 * @param {{escrow: Escrow}} props */
export function HeldLocks({ escrow }) {
  const { data, error } = useLocks();
  if (error) return hint('Whether its lock is held cannot be read now.');

  const names = [escrow._id, escrow.contractId];
  const held = data?.locks.filter((lock) => names.includes(lock.escrowId)) ?? [];
  return held.map(
    (lock) => html`<div key=${keyOf(lock)} class="stack">
      ${caution(['Its lock is held by ', code(lock.holder), '. A release has to wait for it.'])}
      <div class="row">
        <span>The lock expires: ${h(Countdown, { expiry: lock.expiry })}</span>
        ${isAdmin() && button('Unlock', () => unlock(lock))}
      </div>
    </div>`,
  );
}

/** @param {ReturnType<typeof useLocks>} reading */
export function locksCard({ data, error }) {
  const list = data && [
    table(data.locks.slice(0, SHOWN), keyOf, {
      Escrow: (it) => escrowLink(it.escrowId),
      Holder: (it) => code(it.holder),
      'Expires in': (it) => h(Countdown, { expiry: it.expiry }),
      '': (it) => isAdmin() && button('Unlock', () => unlock(it), { 'aria-label': `Unlock ${it.escrowId}` }),
    }) || hint('No locks are held.'),
    hint(data.locks.length > SHOWN && `These are ${SHOWN} of ${data.locks.length}. Stuck ones come first.`),
    hint(data.truncated && 'The scan stopped at its limit, so there may be more locks.'),
  ];
  return card(
    'locks',
    'Active locks',
    error ? problem(`The locks cannot be listed. ${error}`) : (list ?? progress({})),
  );
}
