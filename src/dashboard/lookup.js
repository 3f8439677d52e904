// One escrow and its audit trail.
import { call } from './api.js';
import { code, describe, element, note, rows, state, time } from './dom.js';
import { caller, outcome } from './entries.js';

const SHOWN = 100;
const TONES = { released: 'good', refunded: 'good', disputed: 'bad', expired: 'warn' };
const section = document.getElementById('lookup');
const [input, summary] = [section.querySelector('input'), section.querySelector('dl')];
/** Only the newest look-up may show its answer. */
let newest = 0;

section.querySelector('form').onsubmit = (event) => {
  event.preventDefault();
  lookUp(input.value.trim());
};

/** @param {string} name */
export function escrowLink(name) {
  const onclick = () => {
    input.value = name;
    input.focus();
    lookUp(name);
  };
  return element('button', { type: 'button', className: 'link', onclick }, name);
}

export function clearLookup() {
  summary.hidden = true;
  rows(section, []);
  note(section, '');
  return ++newest;
}

/** @param {string} name */
async function find(name) {
  const id = encodeURIComponent(name);
  if (!/^[0-9a-f]{24}$/i.test(name)) return call(`escrow/contract/${id}`);
  return call(`escrow/${id}`).then(
    (data) => data.escrow,
    (error) => (error.code === 'escrow_not_found' ? call(`escrow/delivery/${id}`) : Promise.reject(error)),
  );
}

/** @param {string} name */
async function lookUp(name) {
  const turn = clearLookup();
  if (!name) return;
  note(section, 'Looking…');
  try {
    const escrow = await find(name);
    const page = await call(`admin/audit?escrowId=${escrow._id}&limit=${SHOWN}`);
    if (turn === newest) show(escrow, page);
  } catch (error) {
    if (turn === newest) note(section, `${error.message}.`, true);
  }
}

function show(escrow, { entries, nextCursor }) {
  describe(summary, [
    ['State', state(TONES[escrow.lockStatus] ?? '', escrow.lockStatus)],
    ['Amount', `${escrow.amount} ${escrow.asset ?? ''}`],
    ['Escrow', code(escrow._id)],
    ['Delivery', code(escrow.delivery)],
    ['Contract', code(escrow.contractId)],
    ['On-chain id', escrow.onChainId],
    ['Settled (UTC)', time(escrow.releasedAt ?? escrow.refundedAt)],
    ...escrow.transactions.map(({ type, hash }) => [`Hash of the ${type}`, code(hash)]),
  ]);
  summary.hidden = false;
  rows(section, entries, (entry) => entry.id, (entry) => [
    time(entry.at), entry.action.replace('_', ' '), outcome(entry), caller(entry), code(entry.transactionHash),
  ]);
  note(section, nextCursor ? `These are the newest ${SHOWN} entries.` : entries.length ? '' : 'This service has no attempt on record for it.');
}
