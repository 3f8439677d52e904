// One escrow and its audit trail, by any of its names.
import { call, session } from './api.js';
import { code, describe, element, note, time } from './dom.js';
import { caller, escrowLink, escrowState, money, outcome } from './entries.js';
import { pagedTable } from './paging.js';
import { view, viewed } from './view.js';

const MATCHES_SHOWN = 20;
const section = document.getElementById('lookup');
const [input, summary, matches] = ['input', 'dl', 'ul'].map((tag) => section.querySelector(tag));
const showTrail = pagedTable(document.getElementById('trail'), {
  field: 'entries',
  size: 25,
  empty: 'This service has no attempt on record for it.',
  cellsOf: (entry) => [
    time(entry.at), entry.action.replaceAll('_', ' '), outcome(entry), caller(entry), code(entry.transactionHash), code(entry.requestId),
  ],
});
/** Only the newest look-up may show its answer. */
let newest = 0;
/** An unchanged answer is left in place, with any focus or selection in it. */
let shown = '';

section.querySelector('form').onsubmit = (event) => {
  event.preventDefault();
  view({ find: input.value.trim() });
};

session.addEventListener('changed', () => {
  [input.value, newest] = ['', newest + 1];
  show({});
});

export function openLookup() {
  input.value = viewed().get('find') ?? '';
  show({ message: input.value && 'Looking…' });
  return refreshLookup();
}

export async function refreshLookup() {
  const [name, turn] = [viewed().get('find'), ++newest];
  const found = name ? await find(name).catch((error) => ({ error: `${error.message}.` })) : {};
  if (turn === newest) await show(found);
}

/** @param {string} name @returns {Promise<{escrow?: any, list?: any, error?: string, trail?: string}>} */
async function find(name) {
  const text = encodeURIComponent(name);
  if (/^[0-9a-f]{24}$/i.test(name)) {
    const byDelivery = (error) => (error.code === 'escrow_not_found' ? call(`escrow/delivery/${text}`) : Promise.reject(error));
    // Attempts are on record even if the escrow is unreadable, or never existed.
    return call(`escrow/${text}`).then((data) => data.escrow, byDelivery).then(one, (error) => ({ error: `${error.message}.`, trail: `escrowId=${text}` }));
  }
  if (!/^[!-~]{1,256}$/.test(name)) return { error: 'Escrow not found.' };
  for (const [filter, trail] of [['contractId', 'escrowId'], ['transactionHash', 'transactionHash']]) {
    const list = await call(`escrows?${filter}=${text}&limit=${MATCHES_SHOWN}`);
    if (list.escrows.length + list.unreadable > 1) return { list, filter: { [filter]: name } };
    if (list.escrows.length === 1) return one(list.escrows[0]);
    if (list.unreadable) return { error: 'The stored escrow cannot be read.', trail: `${trail}=${text}` };
  }
  return { error: 'Escrow not found.', trail: `transactionHash=${text}` };
}

const one = (escrow) => ({ escrow, trail: `escrowId=${escrow._id}` });

function show(found) {
  const { escrow, list, filter, error, message, trail } = found;
  if (shown !== JSON.stringify(found)) {
    shown = JSON.stringify(found);
    describe(summary, escrow ? facts(escrow) : []);
    const all = element('button', { type: 'button', onclick: () => view(filter) }, 'Show all in the list below');
    const items = (list?.escrows ?? []).map((match) => [escrowLink(match._id), escrowState(match), money(match)]);
    matches.replaceChildren(...[...items, ...(list?.nextCursor || list?.unreadable ? [[all]] : [])].map((parts) => element('li', {}, ...parts)));
    note(section, error ?? message ?? (list ? 'Several escrows match.' : ''), Boolean(error));
  }
  return showTrail(trail ? `admin/audit?${trail}` : null);
}

function facts(escrow) {
  const optional = (text) => text && code(text);
  return [
    ['State', escrowState(escrow)],
    ['Amount', money(escrow)],
    ['To the payer', escrow.settlement?.payerAmount],
    ['To the payee', escrow.settlement?.payeeAmount],
    ['Fee', escrow.settlement?.feeAmount],
    ['Reason', escrow.resolutionNotes],
    ['Escrow', code(escrow._id)],
    ['Delivery', code(escrow.delivery)],
    ['Contract', code(escrow.contractId)],
    ['On-chain id', escrow.onChainId],
    ['Payer', optional(escrow.fundedBy)],
    ['Payee', optional(escrow.payeeAddress)],
    ['Issuer', optional(escrow.assetIssuer)],
    ['Expires (UTC)', time(escrow.expiresAt)],
    ['Settled (UTC)', time(escrow.releasedAt ?? escrow.refundedAt ?? escrow.resolvedAt)],
    ...escrow.transactions.map(({ type, hash }) => [`Hash of the ${type}`, code(hash)]),
  ];
}
