// The second view: finding an escrow by any of its names, or in the filtered list.
import { address, go, link } from './address.js';
import { read, save } from './api.js';
import { escrowTable, Lookup } from './lookup.js';
import { usePages } from './paging.js';
import { card, choice, download, field, filled, hint, problem, submitted } from './parts.js';
import { readAgain } from './reading.js';
import { keepsBooks, session } from './session.js';
import { h, html, useLayoutEffect, useRef, useState } from './vendor.js';
import { STATES } from './words.js';

/** @import {Values} from './types.js' */

const TEXT_FILTERS = {
  asset: 'Asset',
  userId: 'Customer',
  driverId: 'Driver',
  trackingNumber: 'Tracking number',
  payer: 'Payer',
  contractId: 'Contract',
  transactionHash: 'Hash',
};
const FILTERS = ['status', 'awaitingRelease', 'overdue', 'from', 'to', ...Object.keys(TEXT_FILTERS)];
const YES_OR_NO = [
  ['', 'Any'],
  ['true', 'Yes'],
  ['false', 'No'],
];

/** Names the filter, so that a part is not taken for the whole. @param {Values} filter */
function heading(filter) {
  const { status, awaitingRelease, overdue, from, to } = filter;
  const texts = Object.entries(TEXT_FILTERS).filter(([name]) => filter[name]);
  const terms = [
    awaitingRelease && (awaitingRelease === 'true' ? 'delivered and unpaid' : 'not awaiting release'),
    overdue && (overdue === 'true' ? 'overdue' : 'not overdue'),
    status,
    ...texts.map(([name, text]) => `${text.toLowerCase()} ${filter[name]}`),
    from && `created from ${from}`,
    to && `created before ${to}`,
  ].filter(Boolean);
  return terms.length ? `Escrows: ${terms.join(', ')}` : 'All escrows';
}

/** A form that shows these values whenever they change, and is otherwise left as it is typed. @param {Values} values */
function useForm(values) {
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  useLayoutEffect(() => {
    for (const it of form.current?.elements ?? []) {
      if (it instanceof HTMLInputElement || it instanceof HTMLSelectElement) it.value = values[it.name] ?? '';
    }
  }, [JSON.stringify(values)]);
  return form;
}

/** @param {Values} filter */
const fault = ({ from, to }) =>
  from && to && from > to ? '“Created from” must not be later than “Created before”.' : '';

/** @param {{filter: Values}} props */
function List({ filter }) {
  const form = useForm(filter);
  const count = Object.keys(filter).length;
  const [isOpen, setOpen] = useState(count > 0 || matchMedia('(min-width: 44rem)').matches);
  const [error, setError] = useState('');
  const pages = usePages({
    subject: filter,
    isInAddress: true,
    async load(cursor) {
      if (fault(filter)) throw new Error(fault(filter));
      return read('escrows', { ...filter, limit: 10, cursor });
    },
    show: ({ escrows, deliveries, unreadable }) =>
      escrows.length + unreadable > 0 && [
        escrowTable(escrows, deliveries),
        problem(unreadable > 0 && `${unreadable} more cannot be read. The command escrow-release check lists them.`),
      ],
    empty: 'No escrow matches.',
  });

  /** @param {Values} typed */
  function apply(typed) {
    setError(fault(typed));
    if (!fault(typed)) go(link('escrows', typed));
  }

  // A filter that is typed and not yet applied is applied now, so that the file and the list agree.
  async function exportList() {
    const typed = form.current ? filled(form.current) : filter;
    if (FILTERS.some((name) => typed[name] !== filter[name]) || fault(typed)) apply(typed);
    if (!fault(typed)) await save('admin/escrows.csv', typed, 'escrows.csv');
  }

  const { caller } = session.get();
  const mayExport = caller && keepsBooks(caller);

  return card(
    'escrows',
    heading(filter),
    html`
    <details open=${isOpen} onToggle=${(/** @type {ToggleEvent} */ event) => setOpen(event.newState === 'open')}>
      <summary>Filters${count > 0 && ` (${count})`}</summary>
      <form class="fields" ref=${form} onSubmit=${submitted(apply)} onInput=${() => setError('')}>
        ${choice('State', 'status', [['', 'Any'], ...STATES.map((it) => [it, it])])}
        ${choice('Delivered and unpaid', 'awaitingRelease', YES_OR_NO.slice(0, 2))}
        ${choice('Overdue', 'overdue', YES_OR_NO)}
        ${Object.entries(TEXT_FILTERS).map(([name, text]) => field(text, name))}
        ${field('Created from', 'from', { type: 'date' })}
        ${field('Created before', 'to', { type: 'date' })}
        <button class="primary">Filter</button>
      </form>
    </details>
    ${problem(error)}
    ${pages}
    ${
      mayExport &&
      html`<div class="row">
      ${download('Export this list', exportList)}
      ${hint(html`It lists escrows by when they were created, as they stand now. What moved in a month is in${' '}
        <a href=${link('books')}>the books</a>.`)}
    </div>`
    }`,
  );
}

export function Escrows() {
  const { params } = address.use();
  const { find = '' } = params;
  const form = useForm({ find });
  const onSubmit = submitted((typed) => (typed.find === find ? readAgain() : go(link('escrows', typed))));
  const filter = Object.fromEntries(Object.entries(params).filter(([name]) => FILTERS.includes(name)));
  return html`
    <form class="search" role="search" ref=${form} onSubmit=${onSubmit}>
      <input name="find" aria-label="A tracking number, a paying wallet, a hash or any id"
        placeholder="Tracking number, wallet, hash or id" autocomplete="off" spellcheck=${false} />
      <button class="primary">Look up</button>
    </form>
    ${find ? h(Lookup, { name: find }) : h(List, { filter })}`;
}
