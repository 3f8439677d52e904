// What a look-up found: an escrow's page, or all the escrows and attempts that bear the name.
import { link } from './address.js';
import { read } from './api.js';
import { attemptsTable, Trail } from './attempts.js';
import { correct } from './correct.js';
import { authorship, changes, deliveryFacts, evidence } from './evidence.js';
import { find } from './find.js';
import {
  aligned,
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
import { label, time } from './words.js';

/** @import {Content, Escrow} from './types.js' */

/** @param {Escrow[]} escrows */
export function escrowTable(escrows) {
  const amount = aligned(escrows);
  return table(escrows, (it) => it._id, {
    Escrow: (it) => escrowLink(it._id),
    'Created (UTC)': (it) => time(it.createdAt),
    State: (it) => state(it.lockStatus),
    Amount: (it) => amount(it.amountText, it.asset),
  });
}

/** @param {{found: Escrow}} props */
function EscrowPage({ found }) {
  const id = found._id;
  const { data: escrow = found, error } = useReading(id, async () => (await read('escrow/{id}', { id })).escrow);
  const body = [
    progress({ data: escrow, error }),
    evidence(escrow),
    facts([
      ['Delivery', code(escrow.delivery)],
      ['Contract', code(escrow.contractId)],
      [label('onChainId'), escrow.onChainId],
      [escrow.lockStatus === 'pending' ? 'Expected payer' : 'Payer', code(escrow.fundedBy)],
      ['Payee', code(escrow.payeeAddress)],
      ['Issuer', code(escrow.assetIssuer)],
      ...escrow.transactions.map((it) => /** @type {[string, Content]} */ ([`Hash (${it.type})`, code(it.hash)])),
    ]),
    escrow.corrections?.map(
      (it) => html`<div class="panel stack"><p>${authorship(it)}</p>${changes(it, escrow.asset)}</div>`,
    ),
  ];
  return [
    card('escrow', ['Escrow ', code(id)], body, isAdmin() && button('Correct this escrow', () => correct(id))),
    h(Trail, { filter: { escrowId: id } }),
  ];
}

/** @param {{name: string}} props */
export function Lookup({ name }) {
  // A search of the trail may be long, so it is not repeated unasked.
  const reading = useReading(name, (signal) => find(name, signal), { isLive: false });
  if (!reading.data) return progress(reading, 'Looking…');
  const { escrows, attempts, delivery, more, unreadable, isPartial } = reading.data;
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
    ${delivery && card('delivery', ['Delivery ', code(delivery.id)], deliveryFacts(delivery))}
    ${only && h(EscrowPage, { key: only._id, found: only })}
    ${
      !only &&
      escrows.length > 0 &&
      card('matches', 'Several escrows match', [
        escrowTable(escrows),
        hint(more && html`<a href=${link('escrows', more)}>List them all</a>`),
      ])
    }
    ${elsewhere.length > 0 && card('attempts', 'Attempts under this name', attemptsTable(elsewhere))}
    ${unreadable && !attempts.length && h(Trail, { filter: unreadable })}
  </div>`;
}
