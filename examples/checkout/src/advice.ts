// What to tell the customer when something goes wrong.
import { type ErrorCode, Refusal } from './escrow.js';

const ADVICE: Partial<Record<ErrorCode, string>> = {
  unauthenticated: 'Please sign in again.',
  forbidden: 'This account or wallet cannot be used for this delivery.',
  delivery_not_found: 'We cannot find this delivery.',
  delivery_blocked: 'This delivery is cancelled, overdue or under dispute.',
  terms_mismatch: 'The price has changed. Please reload the page.',
  invalid_state: 'This delivery has been paid for or settled already.',
  already_released: 'The driver has been paid already.',
  proof_required: 'The driver has not confirmed the delivery yet.',
  contract_shortfall: 'Payments are paused. Please try again later.',
  transaction_failed: 'The transaction failed, and the money did not move.',
};

/** `sentHash` names a transaction that may have moved money. */
export function explain(error: unknown, sentHash?: string): { advice: string; detail: string } {
  const reference = sentHash ? ` Transaction ${sentHash}.` : '';
  if (!(error instanceof Refusal)) {
    const advice = sentHash ? 'We have no confirmation yet. Do not pay again.' : 'We cannot reach the service.';
    return { advice, detail: `${error instanceof Error ? error.message : error}.${reference}` };
  }
  const { code, message, requestId } = error.reply;
  const advice = ADVICE[code] ?? 'Something went wrong on our side.';
  return {
    advice: sentHash ? `${advice} Do not pay again. If this stays, contact support.` : advice,
    detail: `${message}. Request ${requestId}.${reference}`,
  };
}
