// What to tell the customer when something goes wrong.
import { ChainFailure } from './chain.js';
import { type ErrorCode, Refusal } from './escrow.js';

const ADVICE: Partial<Record<ErrorCode, string>> = {
  unauthenticated: 'Please sign in again.',
  forbidden: 'This account cannot be used for this delivery.',
  delivery_not_found: 'We cannot find this delivery.',
  delivery_blocked: 'This delivery is cancelled, overdue or under dispute.',
  terms_mismatch: 'The price has changed. Please reload the page.',
  invalid_state: 'This delivery has been paid for or settled already.',
  already_released: 'The driver has been paid already.',
  proof_required: 'The driver has not confirmed the delivery yet.',
  contract_shortfall: 'Payments are paused. Please try again later.',
  payee_unknown: 'You can pay as soon as a driver is assigned.',
  number_in_use: 'An earlier payment needs our attention. Please contact support, and do not pay again.',
  wrong_payee: 'This payment would not reach your driver. It is still held. Please contact support.',
};

export function explain(error: unknown): { advice: string; detail: string } {
  if (error instanceof Refusal) {
    const { code, message, requestId } = error.reply;
    return { advice: ADVICE[code] ?? 'Something went wrong on our side.', detail: `${message}. Request ${requestId}.` };
  }

  const detail = error instanceof Error ? error.message : String(error);
  if (error instanceof ChainFailure) {
    return { advice: 'The network did not confirm this. You can try again, and cannot pay twice.', detail };
  }
  return { advice: 'We cannot reach the service.', detail };
}
