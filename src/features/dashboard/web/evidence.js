// What a decision about an escrow rests on: its record, its delivery and the chain.
import { ifAbsent, read } from './api.js';
import { badge, code, facts, hint, progress, state } from './parts.js';
import { useReading } from './reading.js';
import { h, html } from './vendor.js';
import { label, money, short, utc, words } from './words.js';

/** @import {Content, Correction, Delivery, Escrow} from './types.js' */

/** @param {string} title @param {Content} body */
export const panel = (title, body) =>
  html`<section class="panel stack" aria-label=${title}><h3>${title}</h3>${body}</section>`;

/** @param {Delivery} delivery */
export const deliveryFacts = (delivery) =>
  facts([
    ['Status', delivery.isDeleted ? badge('bad', 'deleted') : state(delivery.status ?? 'unknown')],
    ['Customer', delivery.customers.join(', ') || 'None'],
    ['Driver', delivery.drivers.join(', ') || 'None'],
    ['Proof of delivery', delivery.hasProofOfDelivery ? 'Yes' : 'No'],
    ['Tracking number', delivery.trackingNumber],
    ['Agreed amount', delivery.escrowAmount && money(delivery.escrowAmount, delivery.escrowAsset?.split(':')[0])],
    ['To be funded by', utc(delivery.fundBy)],
  ]);

/** @param {string | null} [id] */
export const readDelivery = async (id) =>
  (id && (await read('admin/deliveries/{id}', { id }).catch(ifAbsent))?.delivery) || null;

/** @param {{escrow: Escrow}} props */
function OfDelivery({ escrow }) {
  const reading = useReading(escrow.delivery ?? '', () => readDelivery(escrow.delivery));
  const { data } = reading;
  return panel('Delivery', [
    progress(reading),
    data ? deliveryFacts(data) : hint(data === null && 'Its delivery does not exist.'),
  ]);
}

/** @param {{escrow: Escrow}} props */
function OnChain({ escrow: { contractId, onChainId, lockStatus, updatedAt } }) {
  async function load() {
    if (!(await read('admin/status')).chain) return 'This service does not follow the chain.';
    if (!contractId || !onChainId) return 'The escrow has no number in a contract, so the chain cannot be asked.';
    const found = await read('admin/contracts/{contractId}/escrows/{onChainId}', { contractId, onChainId }).catch(
      ifAbsent,
    );
    if (!found && lockStatus === 'pending') return `Nothing has been paid under the number ${onChainId} yet.`;
    return found?.record ?? `No contract that this service follows has it under the number ${onChainId}.`;
  }
  // Each reading is a call to the Stellar node.
  const reading = useReading([contractId, onChainId, updatedAt], load, { isLive: false });
  const { data } = reading;
  return panel('On the chain', [
    progress(reading),
    typeof data === 'object'
      ? [
          facts([
            ['State', state(data.status.toLowerCase())],
            ['Amount', data.amountText && money(data.amountText, `of token ${short(data.token ?? '')}`)],
          ]),
          html`<details><summary>Addresses</summary>
            ${facts([
              ['Token', code(data.token)],
              ['Payer', code(data.payer)],
              ['Driver', code(data.driver)],
            ])}
          </details>`,
        ]
      : hint(data),
  ]);
}

/** @param {Escrow} escrow */
export function escrowFacts({ settlement, asset, ...escrow }) {
  const sum = (/** @type {string | null | undefined} */ amount) => amount && money(amount, asset);
  return facts([
    ['State', state(escrow.lockStatus)],
    ['Amount', sum(escrow.amountText)],
    [label('payerAmount'), sum(settlement?.payerAmountText)],
    [label('payeeAmount'), sum(settlement?.payeeAmountText)],
    ['Fee', sum(settlement?.feeAmountText)],
    ['Expires', utc(escrow.expiresAt) ?? 'No expiry'],
    ['Settled', utc(escrow.releasedAt ?? escrow.refundedAt ?? escrow.resolvedAt)],
    [label('resolutionNotes'), escrow.resolutionNotes],
  ]);
}

/** @param {Escrow} escrow */
export const evidence = (escrow) =>
  html`<div class="panels">${panel('On record', escrowFacts(escrow))}${h(OfDelivery, { escrow })}${h(OnChain, { escrow })}</div>`;

/** @typedef {Record<string, string | number | null | undefined>} Fields */

/** Each field that differs, from its old value to its new one.
 * @param {{before: Fields, after: Fields}} change @param {string | null} [asset] Unless the change names one. */
export function changes({ before, after }, asset) {
  const namesAsset = 'asset' in before || 'asset' in after;

  /** @param {Fields} side @param {string} name */
  function shown(side, name) {
    const value = String(side[name] ?? '');
    if (!value) return 'none';
    if (/^amount$|Amount$/.test(name)) return money(value, String((namesAsset ? side.asset : asset) ?? '') || null);
    return name.endsWith('At') ? utc(value) : name.endsWith('Status') ? words(value) : value;
  }
  const lines = Object.keys({ ...before, ...after })
    .filter((name) => before[name] !== after[name])
    .map(
      (name) =>
        html`<li><span class="hint">${label(name)}: </span><del>${shown(before, name)}</del> → <ins>${shown(after, name)}</ins></li>`,
    );
  return lines.length > 0 && html`<ul class="changes">${lines}</ul>`;
}

/** @param {Escrow} escrow @returns {Fields} */
function fieldsOf({ _id, transactions, corrections, settlement, amountText, createdAt, updatedAt, delivery, ...rest }) {
  const hashes = transactions.map(({ type, hash }) => [type === 'fund' ? 'fundingHash' : 'transactionHash', hash]);
  const shares = { payerAmount: settlement?.payerAmountText, payeeAmount: settlement?.payeeAmountText };
  return { ...rest, amount: amountText, ...shares, ...Object.fromEntries(hashes) };
}

/** @param {Escrow | undefined} before @param {Escrow} after */
export const differences = (before, after) =>
  changes({ before: before ? fieldsOf(before) : {}, after: fieldsOf(after) }, after.asset);

/** @param {Correction} correction */
const authorship = ({ at, by, reason }) =>
  `Corrected at ${utc(at)}${by ? ` by ${by}` : ''}${reason ? `: ${reason}` : ''}`;

/** One of an escrow's corrections: who made it, why, and what it changed.
 * @param {Escrow} escrow @param {Correction} correction */
export function correctionFacts(escrow, correction) {
  const corrections = escrow.corrections ?? [];
  const position = corrections.indexOf(correction);

  // Its amounts are in the asset of that time, which a later correction may have replaced.
  const replacement = corrections.slice(position + 1).find(({ before, after }) => before.asset !== after.asset);
  const assetThen = replacement ? replacement.before.asset?.toString() : escrow.asset;

  const previous = corrections[position - 1];
  const isReversal =
    previous &&
    JSON.stringify([previous.after, previous.before]) === JSON.stringify([correction.before, correction.after]);

  return [
    html`<p>${authorship(correction)}</p>`,
    hint(isReversal && `It undoes the correction of ${utc(previous.at)}.`),
    changes(correction, assetThen),
  ];
}
