// One escrow and its audit trail, by any of its names.
import { call, session } from './api.js';
import { correct, correctionLine } from './corrections.js';
import { code, describe, element, note, time } from './dom.js';
import { caller, escrowLink, escrowState, money, outcome } from './entries.js';
import { pagedTable } from './paging.js';
import { view, viewed } from './view.js';

const MATCHES_SHOWN = 20;
/** Each searches 100,000 entries. */
const MAX_TRAIL_PAGES = 10;
const correctButton = document.getElementById('correct');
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
/** A search of the trail may be long, so a refresh does not repeat it. */
let searched = null;
let scrolledTo = '';

section.querySelector('form').onsubmit = (event) => {
  event.preventDefault();
  view({ find: input.value.trim() });
};

session.addEventListener('changed', () => {
  [input.value, newest] = ['', newest + 1];
  show({});
});

export function openLookup() {
  searched = null;
  input.value = viewed().get('find') ?? '';
  show({ message: input.value && 'Looking…' });
  const isNew = input.value && input.value !== scrolledTo;
  scrolledTo = input.value;
  // Once it has its content, since the page may have been too short before.
  return refreshLookup().then(() => isNew && section.scrollIntoView());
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
    return call(`escrow/${text}`).then((data) => data.escrow, byDelivery).then(one, async (error) => (
      error.code === 'escrow_not_found' && (await fromTrail(text, ['requestId'])).found
    ) || { error: `${error.message}.`, trail: `escrowId=${text}` });
  }
  if (!/^[!-~]{1,256}$/.test(name)) return { error: 'Escrow not found.' };
  for (const [filter, trail] of [['contractId', 'escrowId'], ['transactionHash', 'transactionHash']]) {
    const list = await call(`escrows?${filter}=${text}&limit=${MATCHES_SHOWN}`);
    if (list.escrows.length + list.unreadable > 1) return { list, filter: { [filter]: name } };
    if (list.escrows.length === 1) return one(list.escrows[0]);
    if (list.unreadable) return { error: 'The stored escrow cannot be read.', trail: `${trail}=${text}` };
  }
  const { found, isWhole } = await fromTrail(text, ['transactionHash', 'contractId', 'requestId']);
  return found ?? { error: isWhole ? 'Escrow not found.' : 'Escrow not found. Only the newest million audit entries were searched.' };
}

/** No escrow lists a refused attempt, but its audit entry may name one. @param {string} text @param {string[]} filters */
async function fromTrail(text, filters) {
  if (searched?.text !== text) searched = { text, ...(await search(text, filters)) };
  const { entry, filter, isWhole } = searched;
  if (!entry) return { isWhole };
  const escrow = entry.escrowId && (await call(`escrow/${entry.escrowId}`).catch(() => ({}))).escrow;
  if (escrow) return { found: { ...one(escrow), message: 'The audit trail leads to this escrow.' } };
  return { found: { error: 'No escrow was found, but these attempts are on record.', trail: `${filter}=${text}&to=${new Date(Date.parse(entry.at) + 1000).toISOString()}` } };
}

async function search(text, filters) {
  let isWhole = true;
  for (const filter of filters) {
    let cursor = '';
    for (let pages = 0; cursor !== null && pages < MAX_TRAIL_PAGES; pages++) {
      const { entries, nextCursor } = await call(`admin/audit?${filter}=${text}&cursor=${cursor}`);
      if (entries.length) return { entry: entries.find((entry) => entry.escrowId) ?? entries[0], filter };
      cursor = nextCursor;
    }
    isWhole &&= cursor === null;
  }
  return { isWhole };
}

const one = (escrow) => ({ escrow, trail: `escrowId=${escrow._id}` });

function show(found) {
  const { escrow, list, filter, error, message, trail } = found;
  if (shown !== JSON.stringify(found)) {
    shown = JSON.stringify(found);
    describe(summary, escrow ? facts(escrow) : []);
    Object.assign(correctButton, { hidden: !escrow, onclick: () => correct(section, escrow._id).then(refreshLookup) });
    const all = element('button', { type: 'button', onclick: () => view({ ...filter, page: '' }) }, 'Show all in the list below');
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
    ...(escrow.corrections ?? []).map((correction) => ['Correction', correctionLine(correction)]),
  ];
}
