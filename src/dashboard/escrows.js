// The list of escrows, its filters and its export.
import { session } from './api.js';
import { code, filled, time } from './dom.js';
import { download } from './download.js';
import { escrowLink, escrowState, money } from './entries.js';
import { pagedTable } from './paging.js';
import { view, viewed } from './view.js';

const section = document.getElementById('escrows');
const form = section.querySelector('form');
const fields = [...form.querySelectorAll('[name]')];
const show = pagedTable(section, {
  field: 'escrows',
  size: 10,
  addressPart: 'page',
  empty: 'No escrow matches.',
  cellsOf: (escrow) => [time(escrow.createdAt), escrowLink(escrow._id), escrowState(escrow), money(escrow), code(escrow.contractId)],
});
const query = () => new URLSearchParams(fields.map(({ name }) => [name, viewed().get(name) ?? '']));

const onScreen = () => Object.fromEntries(fields.map(({ name }) => [name, filled(form)[name] ?? '']));

form.onsubmit = (event) => {
  event.preventDefault();
  view({ ...onScreen(), page: '' });
};

session.addEventListener('changed', () => form.reset());

// A filter that is typed and not yet applied is applied now, so that the file and the list agree.
document.getElementById('export').onclick = ({ target }) => {
  if (`${new URLSearchParams(onScreen())}` !== `${query()}`) form.requestSubmit();
  download(target, `admin/escrows.csv?${query()}`, 'escrows.csv');
};

export const refreshEscrows = () => show(`escrows?${query()}`);

export function openEscrows() {
  for (const field of fields) field.value = viewed().get(field.name) ?? '';
  return refreshEscrows();
}
