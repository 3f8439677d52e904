// Stands in for a Stellar wallet. Like a real one, it knows a transaction's hash before it submits it.
import type { Funding } from './escrow.js';
import { postToStandIn } from './shop.js';
import { element, priceOf, write } from './view.js';

export type Call = 'fund' | 'release';

/** With a real wallet, this also holds the signed envelope. */
export interface Signed {
  hash: string;
}

/** Gives nothing if the customer declines. */
export async function sign(call: Call, terms: Funding): Promise<Signed | undefined> {
  const dialog = element('wallet', HTMLDialogElement);
  const price = priceOf(terms);
  write('wallet-question', call === 'fund' ? `Pay ${price} into escrow?` : `Release ${price} to the driver?`);
  dialog.returnValue = '';
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener('close', resolve, { once: true }));
  if (dialog.returnValue !== 'approve') return undefined;
  return postToStandIn('wallet/sign', { call, onChainId: terms.onChainId });
}

/** The network runs a signed transaction at most once, so submitting it again is harmless. */
export async function submit(transaction: Signed): Promise<void> {
  await postToStandIn('wallet/submit', transaction);
}
