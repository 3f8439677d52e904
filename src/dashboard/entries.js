// How the parts of escrows and audit entries are shown.
import { code, element, state } from './dom.js';
import { view } from './view.js';

const OUTCOME_TONES = { success: 'good', replayed: '', refused: 'warn', failed: 'bad' };
const STATE_TONES = { released: 'good', refunded: 'good', resolved: 'good', disputed: 'bad', expired: 'warn' };

/** @param {{outcome: keyof OUTCOME_TONES, code?: string, detail?: string, count?: number, verified: boolean}} entry */
export function outcome(entry) {
  const isProven = entry.outcome === 'success' && entry.verified;
  const name = entry.code ?? (isProven ? 'success, verified on chain' : entry.outcome);
  const label = state(OUTCOME_TONES[entry.outcome], entry.count > 1 ? `${name} × ${entry.count}` : name);
  return element('div', {}, label, element('div', { className: 'hint' }, entry.detail ?? ''));
}

/** @param {{caller: {userId: string, role: string}}} entry */
export const caller = ({ caller: { userId, role } }) => `${userId} (${role})`;

/** @param {{lockStatus: string}} escrow */
export const escrowState = ({ lockStatus }) => state(STATE_TONES[lockStatus] ?? '', lockStatus);

/** @param {{amount: string, asset?: string}} escrow */
export const money = ({ amount, asset }) => `${amount} ${asset ?? ''}`;

/** @param {{asset: string, assetIssuer?: string}} figures */
export const assetName = ({ asset, assetIssuer }) => element('div', {}, asset, element('div', { className: 'hint' }, assetIssuer ? code(assetIssuer) : ''));

/** @param {string} name */
export function escrowLink(name) {
  const onclick = () => {
    view({ find: name });
    document.getElementById('name').focus();
  };
  return element('button', { type: 'button', className: 'link', onclick }, name);
}
