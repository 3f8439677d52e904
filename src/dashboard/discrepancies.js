// Where the chain and the books differ.
import { call } from './api.js';
import { flagChain } from './attention.js';
import { ask, code, element, report, state, time } from './dom.js';
import { escrowLink } from './entries.js';
import { pagedTable } from './paging.js';

const section = document.getElementById('discrepancies');
const PATH = 'admin/discrepancies?';
const show = pagedTable(section, {
  field: 'entries',
  size: 10,
  empty: 'No discrepancy is open.',
  cellsOf: (entry) => [
    time(entry.at),
    element('div', {}, state('warn', entry.kind), element('div', { className: 'hint' }, entry.detail)),
    entry.escrowId ? escrowLink(entry.escrowId) : entry.onChainId && `On-chain id ${entry.onChainId}`,
    code(entry.transactionHash),
    element('button', { type: 'button', onclick: () => acknowledge(entry) }, 'Acknowledge'),
  ],
});

async function acknowledge({ id, kind, detail }) {
  const body = await ask('confirm-acknowledge', [[kind, detail]]);
  if (!body) return;
  await report(section, call(`admin/discrepancies/${id}/acknowledge`, { method: 'POST', body }), 'Acknowledged.');
  await show(PATH);
}

/** @param {object} [chain] From the status; absent unless the chain is followed. */
export async function refreshDiscrepancies(chain) {
  section.hidden = !chain;
  if (!chain) return;
  flagChain(chain);
  await show(PATH);
}
