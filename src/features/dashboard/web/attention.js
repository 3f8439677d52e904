// The first view: what someone should look at now.
import { go, link } from './address.js';
import { read } from './api.js';
import { Failures, LockHistory } from './attempts.js';
import { Discrepancies } from './discrepancies.js';
import { locksCard, useLocks } from './locks.js';
import { button, card, hint } from './parts.js';
import { Activity } from './plots.js';
import { useReading } from './reading.js';
import { isAdmin } from './session.js';
import { h, html } from './vendor.js';
import { useWebhooks, webhooksCard } from './webhooks.js';
import { counted, duration } from './words.js';

/** @import {Status} from './types.js' */

const RECENT_MS = 15 * 60_000;
const LATE_SECONDS = 60;

/** @param {string} id */
function reveal(id) {
  document.getElementById(id)?.scrollIntoView();
  document.getElementById(`${id}-title`)?.focus();
}

/** @param {{chain?: NonNullable<Status['chain']>, isKnown: boolean}} props `isKnown` once the status has been read. */
export function Attention({ chain, isKnown }) {
  const [locks, webhooks] = [useLocks(), useWebhooks()];
  const failed = useReading('failed', async () => {
    const from = new Date(Date.now() - RECENT_MS).toISOString();
    const { entries, nextCursor } = await read('admin/audit', { outcome: 'failed', from, limit: 100 });
    return counted(entries, nextCursor);
  });
  const overdue = useReading('overdue', async () => {
    const { escrows, nextCursor } = await read('escrows', { overdue: 'true', limit: 100 });
    return counted(escrows, nextCursor);
  });

  const late = (webhooks.data ?? []).filter(
    (it) => ('retrying' in it && it.retrying) || Date.now() - Date.parse(it.oldestUnsentAt ?? '') > LATE_SECONDS * 1000,
  );
  const lag = chain?.lagSeconds ?? undefined;
  function showOpen() {
    go(link('attention'));
    reveal('discrepancies');
  }
  /** @type {[string, string | number | false | undefined, () => void][]} */
  const all = [
    ['Open discrepancies', chain?.openDiscrepancies, showOpen],
    ['Behind the chain', chain && (lag === undefined ? 'not started' : lag > LATE_SECONDS && duration(lag)), showOpen],
    ['Overdue escrows', overdue.data, () => go(link('escrows', { overdue: 'true' }))],
    ['Stuck locks', locks.data?.locks.filter((it) => it.isStuck).length, () => reveal('locks')],
    ['Unsent events', late.reduce((sum, it) => sum + it.backlog, 0), () => reveal('webhooks')],
    ['Failed in the last 15 min', failed.data, () => reveal('failures')],
  ];
  const flags = all.filter(([, figure]) => figure);
  const isComplete = isKnown && [locks, webhooks, failed, overdue].every((it) => it.data !== undefined && !it.error);

  return [
    card(
      'attention',
      'Needs attention',
      flags.length
        ? html`<ul class="flags">${flags.map(([name, figure, show]) => html`<li key=${name}>${button(`${name}: ${figure}`, show)}</li>`)}</ul>`
        : hint(isComplete ? 'Nothing needs attention.' : 'Not everything has been checked yet.'),
    ),
    chain && h(Discrepancies, {}),
    webhooksCard(webhooks),
    isAdmin() && locksCard(locks),
    h(Failures, {}),
    h(Activity, {}),
    isAdmin() && h(LockHistory, {}),
  ];
}
