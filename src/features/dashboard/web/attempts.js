// Lists of audit entries.
import { read } from './api.js';
import { usePages } from './paging.js';
import { badge, card, code, escrowLink, hint, problem, table } from './parts.js';
import { aboutCorrection, capital, money, plain, time, who, words } from './words.js';

/** @import {AuditEntry, Content, Escrow, Params} from './types.js' */

const TONES = /** @type {const} */ ({ success: 'good', replayed: '', refused: 'warn', failed: 'bad' });

/** @param {AuditEntry} entry */
function reason({ action, code, detail }) {
  // A success's detail may be a person's own words.
  if (!detail || !code) return detail;

  const text = action === 'correct' ? aboutCorrection(detail, 'the correction') : detail;
  return plain(text, { transactionHash: 'Hash' });
}

/** @param {AuditEntry} entry */
function outcome(entry) {
  const { outcome, verified, code, count } = entry;
  // A correction is held against the chain, often with no transaction named.
  const cause = entry.action === 'correct' && code === 'transaction_mismatch' ? 'mismatch' : code;
  const name = cause
    ? `${outcome}: ${words(cause)}`
    : outcome === 'success' && verified
      ? 'success, verified on chain'
      : outcome;
  return [badge(TONES[outcome], count && count > 1 ? `${name} × ${count}` : name), hint(reason(entry))];
}

/** Says that the hash or request which led to this escrow was turned down, so that its state is not taken for the answer.
 * @param {Escrow} escrow @param {AuditEntry[]} attempts Those that bear the name, newest first. @param {string} [name] */
export function refusal(escrow, attempts, name = '') {
  const own = attempts.filter((attempt) => attempt.escrowId === escrow._id);
  const [newest] = own;
  const isRecorded = escrow.transactions.some(({ hash }) => hash?.toLowerCase() === name.toLowerCase());
  if (!newest || isRecorded || own.some((attempt) => !attempt.code)) return undefined;

  const subject = newest.requestId === name ? 'This request' : 'The attempt with this hash';
  const ending = newest.outcome === 'refused' ? 'was refused' : 'failed';
  const why = (reason(newest) ?? capital(words(newest.code ?? ''))).replace(/\.$/, '');
  const effect = newest.code === 'outcome_unknown' ? '' : ' The escrow’s state does not come from it.';
  return problem([
    `${subject} ${ending} for escrow `,
    code(escrow._id),
    ` at ${time(newest.at)} UTC. ${why}.${effect}`,
  ]);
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
