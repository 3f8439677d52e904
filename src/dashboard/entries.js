// How an audit entry's parts are shown.
import { state } from './dom.js';

const TONES = { success: 'good', replayed: '', refused: 'warn', failed: 'bad' };

/** @param {{outcome: keyof TONES, code?: string, verified: boolean}} entry */
export function outcome(entry) {
  const isProven = entry.outcome === 'success' && entry.verified;
  return state(TONES[entry.outcome], entry.code ?? (isProven ? 'success, verified on chain' : entry.outcome));
}

/** @param {{caller: {userId: string, role: string}}} entry */
export const caller = ({ caller: { userId, role } }) => `${userId} (${role})`;
