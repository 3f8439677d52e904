// Where the chain and the books differ.
import { address, link } from './address.js';
import { change, read } from './api.js';
import { correct } from './correct.js';
import { ask } from './dialog.js';
import { usePages } from './paging.js';
import { badge, button, card, code, escrowLink, facts, field, hint, table } from './parts.js';
import { record } from './record.js';
import { isAdmin } from './session.js';
import { html } from './vendor.js';
import { capital, money, plain, time, utc, words } from './words.js';

/** @import {Discrepancy} from './types.js' */

/** @type {Record<string, string>} */
const KINDS = {
  unrecorded_funding: 'A funding is not recorded',
  settled_against_rules: 'Money moved against the rules',
  wrong_payee: 'Another wallet was paid',
  contradicts_record: 'The chain contradicts an escrow',
  contract_shortfall: 'A contract holds too little',
  contract_surplus: 'A contract holds more than the books explain',
  unexplained_transfer: 'The shares are not known',
  unreadable_event: 'An event cannot be read',
  network_changed: 'The node is on another network',
  history_gap: 'Ledgers were missed',
};

/** @param {Discrepancy} entry */
function title({ kind, transactionHash }) {
  if (kind === 'wrong_payee' && !transactionHash) return 'Another wallet would be paid';
  return KINDS[kind] ?? capital(words(kind));
}

/** @param {Discrepancy} entry */
const isAboutBalance = ({ kind }) => kind === 'contract_shortfall' || kind === 'contract_surplus';

/** What acknowledging does, where that is more or less than closing it. @param {Discrepancy} entry */
function effect({ kind, amountText, asset }) {
  if (kind === 'contract_shortfall') return 'Your note is stored. It stays open until the balance is enough.';
  if (kind !== 'contract_surplus' || !amountText) return null;
  return `No money moves. It opens again only if the surplus grows beyond ${money(amountText, asset)}.`;
}

/** @param {Discrepancy} entry */
const acknowledge = (entry) =>
  ask({
    title: 'Close this discrepancy?',
    about: facts([
      [title(entry), plain(entry.detail)],
      ['Escrow', code(entry.escrowId)],
      ['Contract', isAboutBalance(entry) && code(entry.contractId)],
      ['Hash', code(entry.transactionHash)],
      ['Afterwards', effect(entry)],
    ]),
    fields: field('What was done about it', 'note', { maxlength: 2000, required: true }),
    action: 'Close it',
    async submit(body) {
      const { message, data } = await change('admin/discrepancies/{id}/acknowledge', { id: entry.id }, body);
      if (data.wasClosed && data.discrepancy.acknowledged?.note !== body.note) {
        throw new Error(`${message}. Your note was not stored`);
      }
      return `Acknowledged: ${title(entry)}${entry.escrowId ? `, about escrow ${entry.escrowId}` : ''}.`;
    },
  });

/** An acknowledged surplus keeps its amount, even if it has shrunk since. @param {Discrepancy} entry */
const outlook = ({ kind }) =>
  kind === 'contract_surplus' ? 'It opens again if the surplus grows beyond this amount.' : 'Its cause still holds.';

/** @param {Discrepancy} entry @param {boolean} isClosed */
function actions(entry, isClosed) {
  const { escrowId, kind, amountText, isOutstanding } = entry;
  const isRecordable = kind === 'unrecorded_funding' && amountText && (!isClosed || isOutstanding);
  return [
    isRecordable && button('Record', () => record(entry)),
    escrowId && button('Correct', () => correct(escrowId)),
    !isClosed && button('Acknowledge', () => acknowledge(entry)),
  ];
}

export function Discrepancies() {
  const isClosed = address.use().params.discrepancies === 'closed';
  const pages = usePages({
    subject: isClosed,
    load: (cursor) => read('admin/discrepancies', { state: isClosed ? 'acknowledged' : '', limit: 10, cursor }),
    empty: isClosed ? 'Nobody has closed a discrepancy.' : 'No discrepancy is open.',
    show: ({ entries }) =>
      table(entries, (it) => it.id, {
        'Time (UTC)': (it) => time(it.at),
        What: ({ acknowledged, ...it }) => [
          badge(
            isClosed && !it.isOutstanding ? '' : 'warn',
            title(it) + (it.amountText ? `: ${money(it.amountText, it.asset)}` : ''),
          ),
          hint(plain(it.detail)),
          acknowledged &&
            html`<p>Acknowledged by ${acknowledged.by} at ${utc(acknowledged.at)}: ${acknowledged.note}</p>`,
          hint(acknowledged && it.isOutstanding && outlook(it)),
        ],
        About: (it) => [
          it.escrowId ? escrowLink(it.escrowId) : it.onChainId && `Number ${it.onChainId} in the contract`,
          hint(code(isAboutBalance(it) ? it.contractId : it.transactionHash)),
        ],
        ...(isAdmin() && { '': (/** @type {Discrepancy} */ it) => actions(it, isClosed) }),
      }),
  });
  const tabs = html`<nav class="tabs" aria-label="Discrepancies">
    <a href=${link('attention')} aria-current=${!isClosed}>Open</a>
    <a href=${link('attention', { discrepancies: 'closed' })} aria-current=${isClosed}>Closed</a>
  </nav>`;
  return card('discrepancies', 'Discrepancies', pages, tabs);
}
