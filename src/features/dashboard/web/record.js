// Tying a funding on the chain to its delivery, after seeing that delivery and what would change.
import { change, ifAbsent, read } from './api.js';
import { ask } from './dialog.js';
import { deliveryFacts, differences, escrowFacts, panel, readDelivery } from './evidence.js';
import { caution, code, facts, field, hint } from './parts.js';
import { html } from './vendor.js';
import { label, money } from './words.js';

/** @import {Discrepancy, Values} from './types.js' */

/** The contract's statuses in which it has paid the money out. */
const SETTLED = ['released', 'refunded', 'split'];

/** A settlement that the chain already shows is recorded after its funding, without being asked for.
 * @param {Pick<Discrepancy, 'contractId' | 'onChainId'>} name */
async function whatFollows(name) {
  try {
    const found = await read('admin/contracts/{contractId}/escrows/{onChainId}', name).catch(ifAbsent);
    const status = found?.record?.status.toLowerCase() ?? '';
    return (
      SETTLED.includes(status) &&
      `This payment is already ${status} on the chain. That settlement will follow the funding onto this escrow, and may change the delivery's status.`
    );
  } catch {
    return 'The chain cannot be read now. If this payment is settled there, that settlement will follow the funding.';
  }
}

/** @param {Discrepancy} entry */
export function record({ contractId, onChainId, amountText, asset, assetIssuer, payer, transactionHash, deliveryId }) {
  const paid = money(amountText ?? '', asset);

  /** @param {Values} values */
  async function submit({ deliveryId: id }) {
    const body = { deliveryId: id, contractId, onChainId, amount: amountText, asset, assetIssuer, transactionHash };
    const [delivery, before, sequel] = await Promise.all([
      readDelivery(id),
      read('escrow/delivery/{id}', { id }).catch(ifAbsent),
      whatFollows({ contractId, onChainId }),
    ]);
    const { data, isReplay } = await change('escrow/fund', { dryRun: 'true' }, body);
    if (isReplay) throw new Error(`This funding is recorded already, as escrow ${data.escrow._id}`);
    const expected = before && money(before.amountText, before.asset);
    return {
      view: [
        caution(sequel),
        caution(delivery?.status === 'cancelled' && 'This delivery is cancelled.'),
        caution(expected && expected !== paid && `Its escrow says ${expected}, but ${paid} was paid.`),
        html`<div class="panels">
          ${panel('Delivery', [hint(code(id)), delivery && deliveryFacts(delivery)])}
          ${panel('Its escrow now', before ? escrowFacts(before) : hint('It has none yet.'))}
        </div>`,
        panel('What will be recorded', differences(before, data.escrow)),
      ],
      action: 'Record funding',
      async confirm() {
        // A funding names no version of the escrow, so the preview is checked here.
        const now = await read('escrow/delivery/{id}', { id }).catch(ifAbsent);
        const isDone = now?.transactions.some((it) => it.hash === transactionHash);
        if (
          !isDone &&
          (now?.updatedAt !== before?.updatedAt || (await readDelivery(id))?.status !== delivery?.status)
        ) {
          throw new Error(
            'The delivery or its escrow has changed meanwhile, so nothing was recorded. Preview it again',
          );
        }
        const stored = await change('escrow/fund', {}, body);
        const what = `${paid} as escrow ${stored.data.escrow._id}`;
        return stored.isReplay ? `The books already had ${what}.` : `Recorded ${what}. Its discrepancy closes shortly.`;
      },
    };
  }

  const rules = { pattern: '\\s*[0-9a-fA-F]{24}\\s*', title: '24 hex digits', required: true };
  ask({
    title: 'Record this funding',
    about: panel(
      'On the chain',
      facts([
        ['Amount', paid],
        [label('onChainId'), onChainId],
        ['Issuer', code(assetIssuer)],
        ['Payer', code(payer)],
        ['Hash', code(transactionHash)],
      ]),
    ),
    fields: field('For the delivery with id', 'deliveryId', { ...rules, defaultValue: deliveryId ?? '' }),
    action: 'Preview',
    names: { transactionHash: 'Hash' },
    submit,
  });
}
