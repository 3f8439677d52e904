// Totals by asset. They read every escrow, so they are worked out only when asked for.
import { LONG_TIMEOUT_MS, call, session } from './api.js';
import { filled, note, rows } from './dom.js';
import { assetName } from './entries.js';

const section = document.getElementById('totals');
const form = section.querySelector('form');

session.addEventListener('changed', () => {
  form.reset();
  rows(section, []);
  note(section, '');
});

form.onsubmit = async (event) => {
  event.preventDefault();
  rows(section, []);
  note(section, 'Adding up…');
  event.submitter.disabled = true;
  try {
    const { assets, unreadable } = await call(`admin/totals?${new URLSearchParams(filled(form))}`, { timeout: LONG_TIMEOUT_MS });
    rows(section, assets, JSON.stringify, (it) => [assetName(it), it.held, it.released, it.refunded, it.fees]);
    note(section, unreadable ? `Escrows left out, wholly or in part, because they cannot be read: ${unreadable}.` : assets.length ? '' : 'There is nothing to add up.', unreadable > 0);
  } catch (error) {
    note(section, `${error.message}.`, true);
  }
  event.submitter.disabled = false;
};
