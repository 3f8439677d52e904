// Where the chain and the books differ.
import { change } from './api.js';
import { flagChain } from './attention.js';
import { correct } from './corrections.js';
import { ask, code, element, report, state, time } from './dom.js';
import { escrowLink, money } from './entries.js';
import { noteShortfalls } from './health.js';
import { pagedTable } from './paging.js';

const section = document.getElementById('discrepancies');
const PATH = 'admin/discrepancies?';
const show = pagedTable(section, {
  field: 'entries',
  size: 10,
  empty: 'No discrepancy is open.',
  cellsOf: (entry) => [
    time(entry.at),
    element('div', {}, state('warn', entry.kind), ...[entry.detail, noteOn(entry)].filter(Boolean).map((text) => element('div', { className: 'hint' }, text))),
    entry.escrowId ? escrowLink(entry.escrowId) : entry.onChainId && `On-chain id ${entry.onChainId}`,
    code(entry.transactionHash),
    element('div', { className: 'actions admin-only' }, ...actionsOn(entry)),
  ],
});

/** @param {{acknowledged?: {by: string, note: string}}} entry */
const noteOn = ({ acknowledged }) => acknowledged && `Acknowledged by ${acknowledged.by}: ${acknowledged.note}`;

function actionsOn(entry) {
  const button = (text, act) => element('button', { type: 'button', onclick: () => act().then(() => show(PATH)) }, text);
  return [
    entry.escrowId && button('Correct', () => correct(section, entry.escrowId)),
    entry.kind === 'unrecorded_funding' && entry.amount && button('Record', () => record(entry)),
    button('Acknowledge', () => acknowledge(entry)),
  ].filter(Boolean);
}

async function record({ contractId, onChainId, amount, asset, assetIssuer, payer, transactionHash }) {
  const subject = [['Amount', money({ amount, asset })], ['Issuer', code(assetIssuer)], ['Payer', code(payer)], ['On-chain id', onChainId], ['Hash', code(transactionHash)]];
  const answer = await ask('confirm-funding', subject);
  if (!answer) return;
  const funding = { ...answer, contractId, onChainId, amount, asset, assetIssuer, transactionHash };
  await report(section, change('escrow/fund', funding), 'Recorded. The follower closes the discrepancy in its next round.');
}

async function acknowledge({ id, kind, detail }) {
  const body = await ask('confirm-acknowledge', [[kind, detail]]);
  if (!body) return;
  const closing = change(`admin/discrepancies/${id}/acknowledge`, body).then(({ message, data }) => {
    if (data.wasClosed) throw new Error(`${message}. Your note was not kept: ${body.note}`);
  });
  await report(section, closing, 'Acknowledged.');
}

/** @param {object} [chain] From the status; absent unless the chain is followed. */
export async function refreshDiscrepancies(chain) {
  section.hidden = !chain;
  if (!chain) return;
  flagChain(chain);
  noteShortfalls(chain.shortfalls);
  await show(PATH);
}
