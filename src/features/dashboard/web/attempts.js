// Lists of audit entries.
import { read } from './api.js';
import { usePages } from './paging.js';
import { badge, card, code, escrowLink, hint, table } from './parts.js';
import { aboutCorrection, capital, money, plain, time, who, words } from './words.js';

/** @import {AuditEntry, Content, Params} from './types.js' */

const TONES = /** @type {const} */ ({ success: 'good', replayed: '', refused: 'warn', failed: 'bad' });

/** @param {AuditEntry} entry */
function outcome({ action, outcome, verified, code, count, detail }) {
  const name = code
    ? `${outcome}: ${words(code)}`
    : outcome === 'success' && verified
      ? 'success, verified on chain'
      : outcome;
  // A success's detail may be a person's own words.
  const text = detail && action === 'correct' ? aboutCorrection(detail, 'the correction') : detail;
  const said = text && code ? plain(text, { transactionHash: 'Hash' }) : detail;
  return [badge(TONES[outcome], count && count > 1 ? `${name} × ${count}` : name), hint(said)];
}

/** @type {Record<string, string>} */
const ACTIONS = { prepare: 'Prepare a payment', annotate: 'Add details to a settlement' };

/** @param {AuditEntry} entry */
const action = ({ action, amountText, asset }) => [
  ACTIONS[action] ?? capital(words(action)),
  hint(amountText && asset && money(amountText, asset)),
];

/** @param {AuditEntry} entry */
function lockEvent({ lockEvent, lockWaitMs, outcome, code }) {
  if (lockEvent === 'waited') return `Waited ${lockWaitMs} ms`;
  if (lockEvent === 'failed') return `Gave up after ${lockWaitMs} ms`;
  if (outcome === 'success') return 'Removed by force';
  return code === 'outcome_unknown' ? 'Removal not confirmed' : 'Removal failed';
}

/** @param {AuditEntry[]} entries @param {Record<string, (entry: AuditEntry) => Content>} [more] Further or other columns. */
const entryTable = (entries, more) =>
  table(entries, (it) => it.id, {
    'Time (UTC)': (it) => time(it.at),
    Action: action,
    Outcome: outcome,
    Caller: (it) => who(it.caller),
    ...more,
  });

const SUBJECT = {
  Escrow: (/** @type {AuditEntry} */ it) => (it.escrowId ? escrowLink(it.escrowId) : code(it.lockKey ?? it.contractId)),
};
const REQUEST = {
  Hash: (/** @type {AuditEntry} */ it) => code(it.transactionHash),
  Request: (/** @type {AuditEntry} */ it) => code(it.requestId),
};

/** Attempts that may be about different escrows. @param {AuditEntry[]} entries */
export const attemptsTable = (entries) => entryTable(entries, { ...SUBJECT, ...REQUEST });

/** @param {{filter: Params}} props */
export function Trail({ filter }) {
  const pages = usePages({
    subject: filter,
    load: (cursor) => read('admin/audit', { ...filter, limit: 25, cursor }),
    show: (page) => entryTable(page.entries, REQUEST),
    empty: 'No attempt is on record under this id.',
  });
  return card('trail', 'Audit trail', pages);
}

export function Failures() {
  const pages = usePages({
    subject: 'failures',
    load: (cursor) => read('admin/audit', { outcome: 'failed', limit: 5, cursor }),
    show: (page) => entryTable(page.entries, SUBJECT),
    empty: 'No attempt has failed.',
  });
  return card('failures', 'Failed attempts', pages, hint('All instances'));
}

export function LockHistory() {
  const pages = usePages({
    subject: 'history',
    load: (cursor) => read('admin/locks/history', { limit: 5, cursor }),
    show: (page) => entryTable(page.entries, { ...SUBJECT, Action: lockEvent }),
    empty: 'Nobody has had to wait for a lock.',
  });
  return card('history', 'Lock history', pages, hint('All instances'));
}
