// Correcting an escrow: say what is wrong, see before and after, and confirm.
import { call, change } from './api.js';
import { ask, code, element, report, time } from './dom.js';
import { escrowState, money } from './entries.js';

/** Each field that a correction changed, from its old value to its new one.
 * @param {{before: object, after: object}} correction @returns {[string, HTMLElement][]} */
export const changesOf = ({ before, after }) => Object.keys({ ...before, ...after }).map((name) => [
  name,
  element('span', {}, element('del', {}, String(before[name] ?? 'none')), ' → ', element('ins', {}, String(after[name] ?? 'none'))),
]);

/** @param {{at: string, by: string, reason: string, before: object, after: object}} correction */
export const correctionLine = (correction) => element('div', {},
  `${time(correction.at)}, by ${correction.by}: ${correction.reason}`,
  ...changesOf(correction).map(([name, values]) => element('div', { className: 'hint' }, `${name}: `, values)));

/** @param {Element} section Where the outcome is shown. @param {string} escrowId */
export async function correct(section, escrowId) {
  const { escrow, error } = await call(`escrow/${escrowId}`).catch((error) => ({ error }));
  if (error) return report(section, Promise.reject(error), '');
  const subject = [['Escrow', code(escrow._id)], ['State', escrowState(escrow)], ['Amount', money(escrow)]];
  // After a refusal the form comes back as it was filled in.
  for (let fields = {}, refusal; ;) {
    fields = await ask('edit-correction', [...subject, ['Refused', refusal]], fields);
    if (!fields) return;
    const body = { ...fields, escrowId, updatedAt: escrow.updatedAt };
    const preview = await call('escrow/correct?dryRun=true', { method: 'POST', body }).catch((error) => ({ error }));
    refusal = preview.error && element('span', { className: 'bad' }, `${preview.error.message}.`);
    if (!refusal && (await ask('confirm-correction', [['Reason', fields.reason], ...changesOf(preview.escrow.corrections.at(-1))]))) {
      return report(section, change('escrow/correct', body), 'Corrected.');
    }
  }
}
