// The list of escrows, its filters and its export.
import { LONG_TIMEOUT_MS, request, session } from './api.js';
import { code, element, filled, report, time } from './dom.js';
import { escrowLink, escrowState, money } from './entries.js';
import { pagedTable } from './paging.js';
import { view, viewed } from './view.js';

const section = document.getElementById('escrows');
const form = section.querySelector('form');
const fields = [...form.querySelectorAll('[name]')];
const show = pagedTable(section, {
  field: 'escrows',
  size: 10,
  empty: 'No escrow matches.',
  cellsOf: (escrow) => [time(escrow.createdAt), escrowLink(escrow._id), escrowState(escrow), money(escrow), code(escrow.contractId)],
});
const query = () => new URLSearchParams(fields.map(({ name }) => [name, viewed().get(name) ?? '']));

form.onsubmit = (event) => {
  event.preventDefault();
  view(Object.fromEntries(fields.map(({ name }) => [name, filled(form)[name] ?? ''])));
};

session.addEventListener('changed', () => form.reset());

/** The file is offered only once all of it has arrived. */
async function download() {
  const reply = await request(`admin/escrows.csv?${query()}`, { timeout: LONG_TIMEOUT_MS });
  const file = await reply.blob().catch(() => Promise.reject(new Error('The export failed halfway, so nothing was saved')));
  const href = URL.createObjectURL(file);
  element('a', { href, download: 'escrows.csv' }).click();
  URL.revokeObjectURL(href);
}

document.getElementById('export').onclick = async ({ target }) => {
  target.disabled = true;
  await report(section, download(), 'Exported.');
  target.disabled = false;
};

export const refreshEscrows = () => show(`escrows?${query()}`);

export function openEscrows() {
  for (const field of fields) field.value = viewed().get(field.name) ?? '';
  return refreshEscrows();
}
