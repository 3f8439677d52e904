// Recent waits, failures and forced unlocks.
import { call } from './api.js';
import { code, note, rows, time } from './dom.js';
import { caller, outcome } from './entries.js';
import { escrowLink } from './lookup.js';

const SHOWN = 15;
const section = document.getElementById('history');

/** @param {{lockEvent: string, lockWaitMs: number}} entry */
function event({ lockEvent, lockWaitMs }) {
  return { waited: `Waited ${lockWaitMs} ms`, failed: `Gave up after ${lockWaitMs} ms`, forced: 'Removed by force' }[lockEvent];
}

export async function refreshHistory() {
  try {
    const { entries } = await call(`admin/locks/history?limit=${SHOWN}`);
    rows(section, entries, (entry) => entry.id + entry.outcome, (entry) => [
      time(entry.at), event(entry), entry.escrowId ? escrowLink(entry.escrowId) : code(entry.lockKey), outcome(entry), caller(entry),
    ]);
    note(section, entries.length ? '' : 'Nobody has had to wait for a lock.');
  } catch (error) {
    rows(section, []);
    note(section, `The history cannot be read. ${error.message}.`, true);
  }
}
