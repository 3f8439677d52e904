// The first view: what someone should look at now.
import { go, link } from './address.js';
import { read } from './api.js';
import { Failures, LockHistory } from './attempts.js';
import { Discrepancies } from './discrepancies.js';
import { locksCard, seesLocks, useLocks } from './locks.js';
import { button, card, hint, problem } from './parts.js';
import { Activity } from './plots.js';
import { useReading } from './reading.js';
import { isAdmin } from './session.js';
import { h, html } from './vendor.js';
import { useWebhooks, webhooksCard } from './webhooks.js';
import { counted, duration, utc } from './words.js';

/** @import {Reading} from './reading.js' */
/** @import {Status} from './types.js' */

const RECENT_MS = 15 * 60_000;
const LATE_SECONDS = 60;

/** @param {string} id */
function reveal(id) {
  document.getElementById(id)?.scrollIntoView();
  document.getElementById(`${id}-title`)?.focus();
}

/** A name, its figure, where it leads, and the reading that the figure is from.
 * @typedef {[string, string | number | false | null | undefined, () => void, Reading<unknown>]} Flag */

/** @param {Flag} flag */
function flagItem([name, figure, show, { error, readAt }]) {
  const age = error ? ` (as of ${utc(readAt)})` : '';
  return html`<li key=${name}>${button(`${name}: ${figure}${age}`, show)}</li>`;
}

/** @param {Flag[]} all */
function summary(all) {
  const raised = all.filter(([, figure]) => figure);
  const unread = all.filter(([, , , reading]) => reading.error).map(([name]) => name);
  const isWaiting = all.some(([, , , reading]) => reading.data === undefined && !reading.error);
  return [
    raised.length > 0 && html`<ul class="flags">${raised.map(flagItem)}</ul>`,
    problem(unread.length > 0 && `These cannot be checked now: ${unread.join(', ')}. Trying again…`),
    hint(isWaiting && 'Not everything has been checked yet.'),
    hint(!isWaiting && !raised.length && !unread.length && 'Nothing needs attention.'),
  ];
}

/** How many escrows a filter lists. @param {Record<string, string>} filter */
const useCount = (filter) =>
  useReading(filter, async () => {
    const { escrows, nextCursor } = await read('escrows', { ...filter, limit: 100 });
    // A search that stopped early has not shown that there are none.
    return nextCursor && !escrows.length ? 'none among the newest' : counted(escrows, nextCursor);
  });

/** @param {{status: Reading<Status>}} props */
export function Attention({ status }) {
  const chain = status.data?.chain;
  const [locks, webhooks] = [useLocks(), useWebhooks()];
  const failed = useReading('failed', async () => {
    const from = new Date(Date.now() - RECENT_MS).toISOString();
    const { entries, nextCursor } = await read('admin/audit', { outcome: 'failed', from, limit: 100 });
    return counted(entries, nextCursor);
  });
  const overdue = useCount({ overdue: 'true' });
  const unpaid = useCount({ awaitingRelease: 'true' });

  const late = (webhooks.data ?? []).filter(
    (it) => ('retrying' in it && it.retrying) || Date.now() - Date.parse(it.oldestUnsentAt ?? '') > LATE_SECONDS * 1000,
  );
  const lag = chain?.lagSeconds ?? undefined;
  function showOpen() {
    go(link('attention'));
    reveal('discrepancies');
  }
  const behind = chain && (lag === undefined ? 'not started' : lag > LATE_SECONDS && duration(lag));
  /** @type {Flag[]} */
  const all = [
    ['Open discrepancies', chain?.openDiscrepancies, showOpen, status],
    ['Behind the chain', behind, showOpen, status],
    ['Delivered and unpaid', unpaid.data, () => go(link('escrows', { awaitingRelease: 'true' })), unpaid],
    ['Overdue escrows', overdue.data, () => go(link('escrows', { overdue: 'true' })), overdue],
    ['Stuck locks', locks.data?.locks.filter((it) => it.isStuck).length, () => reveal('locks'), locks],
    ['Unsent events', late.reduce((sum, it) => sum + it.backlog, 0), () => reveal('webhooks'), webhooks],
    ['Failed in the last 15 min', failed.data, () => reveal('failures'), failed],
  ];

  return [
    card('attention', 'Needs attention', summary(all)),
    chain && h(Discrepancies, {}),
    webhooksCard(webhooks),
    seesLocks() && locksCard(locks),
    h(Failures, {}),
    h(Activity, {}),
    isAdmin() && h(LockHistory, {}),
  ];
}
