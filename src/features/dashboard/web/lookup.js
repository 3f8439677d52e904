// What a look-up found: an escrow's page, or all the escrows and attempts that bear the name.
import { link } from './address.js';
import { read } from './api.js';
import { attemptsTable, refusal, Trail } from './attempts.js';
import { correct, extendExpiry } from './correct.js';
import { correctionFacts, deliveryFacts, evidence } from './evidence.js';
import { find } from './find.js';
import { HeldLocks } from './locks.js';
import {
  aligned,
  badge,
  button,
  card,
  caution,
  code,
  escrowLink,
  facts,
  hint,
  problem,
  progress,
  state,
  table,
} from './parts.js';
import { useReading } from './reading.js';
import { isAdmin } from './session.js';
import { h, html } from './vendor.js';
import { duration, label, utc, words } from './words.js';

/** @import {Deliveries, Found} from './find.js' */
/** @import {Content, Escrow, Values} from './types.js' */

const HELD_STATES = ['locked', 'disputed', 'expired'];

/** @param {Escrow} escrow */
function overdue({ lockStatus, expiresAt }) {
  const seconds = (Date.now() - Date.parse(expiresAt ?? '')) / 1000;
  return HELD_STATES.includes(lockStatus) && seconds > 0 && hint(badge('warn', `overdue by ${duration(seconds)}`));
}

/** @param {Escrow[]} escrows @param {Deliveries} deliveries */
export function escrowTable(escrows, deliveries) {
  const amount = aligned(escrows);
  const deliveryOf = (/** @type {Escrow} */ escrow) => deliveries?.[escrow.delivery ?? ''];
  const people = (/** @type {string[]} */ ids = []) => ids.map((id) => html`<div>${code(id)}</div>`);

  /** @param {Escrow} escrow */
  function parcel(escrow) {
    const { trackingNumber, status } = deliveryOf(escrow) ?? {};
    return [code(trackingNumber), hint(status && words(status))];
  }

  return table(escrows, (escrow) => escrow._id, {
    Escrow: (escrow) => [escrowLink(escrow._id), hint(utc(escrow.createdAt))],
    Delivery: parcel,
    Customer: (escrow) => people(deliveryOf(escrow)?.customers),
    Driver: (escrow) => people(deliveryOf(escrow)?.drivers),
    State: (escrow) => [state(escrow.lockStatus), overdue(escrow)],
    Amount: (escrow) => amount(escrow.amountText, escrow.asset),
  });
}

/** @param {Values} filter */
function furtherMatches(filter) {
  const field = label(Object.keys(filter).join()).toLowerCase();
  return hint(html`There may be more. <a href=${link('escrows', filter)}>List all with this ${field}</a>`);
}

/** @param {{found: Escrow, search: Found}} props */
function EscrowPage({ found, search }) {
  const id = found._id;
  const { data: escrow = found, error } = useReading(id, async () => (await read('escrow/{id}', { id })).escrow);
  const body = [
    progress({ data: escrow, error }),
    refusal(escrow, search.attempts, search.name),
    h(HeldLocks, { escrow }),
    evidence(escrow),
    facts([
      ['Delivery', code(escrow.delivery)],
      ['Contract', code(escrow.contractId)],
      ['Former contract id', code(escrow.formerContractId)],
      [label('onChainId'), escrow.onChainId],
      [escrow.lockStatus === 'pending' ? 'Expected payer' : 'Payer', code(escrow.fundedBy)],
      ['Payee', code(escrow.payeeAddress)],
      ['Issuer', code(escrow.assetIssuer)],
      ...escrow.transactions.map((it) => /** @type {[string, Content]} */ ([`Hash (${it.type})`, code(it.hash)])),
    ]),
    escrow.corrections?.map(
      (correction) => html`<div class="panel stack">${correctionFacts(escrow, correction)}</div>`,
    ),
  ];
  const canExpire = ['locked', 'expired'].includes(escrow.lockStatus);
  const actions = html`<div class="row">
    ${canExpire && button('Extend its expiry', () => extendExpiry(id))}
    ${button('Correct this escrow', () => correct(id))}
  </div>`;
  return [card('escrow', ['Escrow ', code(id)], body, isAdmin() && actions), h(Trail, { filter: { escrowId: id } })];
}

/** @param {{name: string}} props */
export function Lookup({ name }) {
  // A search of the trail may be long, so it is not repeated unasked.
  const reading = useReading(name, (signal) => find(name, signal), { isLive: false });
  if (!reading.data) return progress(reading, 'Looking…');
  const search = reading.data;
  const { escrows, attempts, deliveries, delivery, more, unreadable, isPartial } = search;
  const only = escrows.length === 1 && !unreadable ? escrows[0] : undefined;
  const elsewhere = attempts.filter((it) => !only || it.escrowId !== only._id);
  const none = attempts.length
    ? 'No escrow was found, but these attempts are on record.'
    : 'Nothing is on record under this name.';

  return html`<div id="lookup" class="stack">
    ${problem(reading.error)}
    ${problem(unreadable && 'An escrow is stored under this name, but it cannot be read.')}
    ${!escrows.length && !unreadable && caution(delivery ? 'This delivery has no escrow.' : none)}
    ${caution(only && elsewhere.length > 0 && 'Other attempts bear this name too. They are listed below the audit trail.')}
    ${caution(isPartial && 'Only the newest part of the audit trail was searched, so there may be older attempts.')}
    ${more?.map(furtherMatches)}
    ${delivery && card('delivery', ['Delivery ', code(delivery.id)], deliveryFacts(delivery))}
    ${only && h(EscrowPage, { key: only._id, found: only, search })}
    ${
      !only &&
      escrows.length > 0 &&
      card('matches', 'Several escrows match', [
        escrows.map((escrow) => refusal(escrow, attempts, search.name)),
        escrowTable(escrows, deliveries),
      ])
    }
    ${elsewhere.length > 0 && card('attempts', 'Attempts under this name', attemptsTable(elsewhere))}
    ${unreadable && !attempts.length && h(Trail, { filter: unreadable })}
  </div>`;
}
