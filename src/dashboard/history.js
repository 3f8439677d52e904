// Recent waits, failures and forced unlocks, and the attempts that failed.
import { code, time } from './dom.js';
import { caller, escrowLink, outcome } from './entries.js';
import { pagedTable } from './paging.js';

/** @param {{lockEvent: string, lockWaitMs: number, outcome: string, code?: string}} entry */
function event({ lockEvent, lockWaitMs, outcome: result, code: cause }) {
  const forced = result === 'success' ? 'Removed by force' : cause === 'outcome_unknown' ? 'Removal not confirmed' : 'Removal failed';
  return { waited: `Waited ${lockWaitMs} ms`, failed: `Gave up after ${lockWaitMs} ms`, forced }[lockEvent];
}

/** @param {string} id @param {string} empty @param {(entry: any) => string} describe */
const entries = (id, empty, describe) => pagedTable(document.getElementById(id), {
  field: 'entries',
  size: 15,
  empty,
  cellsOf: (entry) => [time(entry.at), describe(entry), entry.escrowId ? escrowLink(entry.escrowId) : code(entry.lockKey ?? entry.contractId), outcome(entry), caller(entry)],
});

const showHistory = entries('history', 'Nobody has had to wait for a lock.', event);
const showFailures = entries('failures', 'No attempt has failed.', (entry) => entry.action.replaceAll('_', ' '));

export const refreshHistory = () => showHistory('admin/locks/history?');
export const refreshFailures = () => showFailures('admin/audit?outcome=failed');
