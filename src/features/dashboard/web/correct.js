// Correcting an escrow: say what is wrong, see before and after, and confirm.
import { change, codeOf, Failure, read } from './api.js';
import { Dialog, open } from './dialog.js';
import { changes, correctionFacts, differences, evidence, panel, readDelivery } from './evidence.js';
import { caution, choice, code, facts, field, hint, progress } from './parts.js';
import { useReading } from './reading.js';
import { h, html, useState } from './vendor.js';
import { aboutCorrection, label, STATES, words } from './words.js';

/** @import {Content, Correction, Escrow, Values} from './types.js' */

const DELIVERY_STATUSES = ['pending', 'funded', 'assigned', 'in_progress', 'completed', 'cancelled'];

/** For each state of an escrow, the statuses that its delivery would not usually have.
 * @type {Record<string, string[]>} */
const ODD_STATUSES = {
  pending: ['funded', 'assigned', 'in_progress', 'completed'],
  locked: ['completed', 'cancelled'],
  disputed: ['completed', 'cancelled'],
  expired: ['completed', 'cancelled'],
  released: ['cancelled'],
  refunded: ['completed'],
};

const reason = () => field('Reason', 'reason', { maxlength: 2000, required: true });

/** @param {string} name @param {string[]} values */
const oneOf = (name, values) => choice(label(name), name, [['', 'As it is'], ...values.map((it) => [it, words(it)])]);

/** @param {Escrow} [escrow] */
const correctionForm = (escrow) => [
  reason(),
  hint(
    'Fill in only what is wrong. If the service follows the chain, leave it all empty to adopt what the chain shows.',
  ),
  html`<div class="fields">
    ${oneOf('lockStatus', STATES)}
    ${oneOf('deliveryStatus', DELIVERY_STATUSES)}
    ${['amount', 'payerAmount'].map((name) => field(label(name), name, { inputmode: 'decimal' }))}
    ${['asset', 'assetIssuer', 'contractId', 'onChainId', 'transactionHash'].map((name) => field(label(name), name))}
  </div>`,
  escrow && undoChoice(escrow),
];

const expiryForm = () => [
  field('New expiry (UTC)', 'expiresAt', { type: 'datetime-local', max: '9999-12-31T23:59', required: true }),
  reason(),
  hint('This is stored as a correction. It changes nothing in the contract.'),
];

/** @param {string} title @param {Escrow} escrow */
function lastCorrection(title, escrow) {
  const last = escrow.corrections?.at(-1);
  return last && panel(title, correctionFacts(escrow, last));
}

/** @param {Escrow} escrow */
function undoChoice(escrow) {
  const last = lastCorrection('The last correction', escrow);
  return (
    last && [
      html`<label class="check"><input type="checkbox" name="undo" />Undo the last correction instead</label>`,
      last,
    ]
  );
}

/** @param {Escrow} before @param {Escrow} after */
function meanwhile(before, after) {
  const news = after.corrections?.slice(before.corrections?.length) ?? [];
  const overall = differences(before, after);

  // A correction can change the delivery alone, so each one is shown in full.
  return html`<div id="meanwhile" class="callout warn stack">
    <h3>Changed since you opened this form</h3>
    ${overall || hint(news.length === 0 && 'The escrow was saved again, with the same values.')}
    ${news.map((correction) => correctionFacts(after, correction))}
  </div>`;
}

/** Warns if a new state leaves the delivery with a status that does not fit it.
 * @param {Escrow} escrow As it would be. @param {Correction} correction */
async function leftBehind(escrow, { after }) {
  if (!after.lockStatus || after.deliveryStatus) return null;

  const delivery = await readDelivery(escrow.delivery).catch(() => undefined);
  if (delivery === undefined) return caution('The delivery cannot be read now. Its status will stay as it is.');

  const status = delivery?.status ?? '';
  return caution(
    ODD_STATUSES[escrow.lockStatus]?.includes(status) &&
      `The delivery stays ${words(status)}, although its escrow will be ${escrow.lockStatus}. If that is wrong, go back and set “${label('deliveryStatus')}” too.`,
  );
}

/** @param {{id: string, title: string, form: (escrow?: Escrow) => Content}} props */
function CorrectionDialog({ id, title, form }) {
  const load = async () => (await read('escrow/{id}', { id })).escrow;
  // A correction names the version that its author saw, so the escrow is never swapped without saying so.
  const [seen, setSeen] = useState(/** @type {{first: Escrow, latest: Escrow} | null} */ (null));
  const opening = useReading(
    id,
    async () => seen ?? load().then((first) => setSeen((old) => old ?? { first, latest: first })),
  );

  /** @param {object} body @param {boolean} isPreview */
  async function send(body, isPreview) {
    try {
      const reply = await change('escrow/correct', { dryRun: isPreview ? 'true' : '' }, body);
      if (isPreview && reply.isReplay)
        throw new Failure('This very correction is stored already, so there is nothing to preview');
      return reply;
    } catch (error) {
      const latest = await load().catch(() => null);
      if (latest) setSeen((old) => old && { ...old, latest });
      if (codeOf(error) === 'escrow_changed') {
        throw new Failure(
          'The escrow has changed meanwhile, so nothing was stored. Check what changed, and preview again',
        );
      }
      throw error instanceof Failure
        ? new Failure(aboutCorrection(error.message, 'your correction'), error.code)
        : error;
    }
  }

  /** @param {Values} values */
  async function submit({ undo, expiresAt, ...values }) {
    if (!seen) throw new Failure('The escrow has not been read yet');
    const body = {
      ...values,
      ...(undo && { undo: true }),
      ...(expiresAt && { expiresAt: `${expiresAt}:00Z` }),
      escrowId: id,
      updatedAt: seen.latest.updatedAt,
    };
    const { escrow } = (await send(body, true)).data;
    const correction = escrow.corrections?.at(-1);
    return {
      view: [
        correction && (await leftBehind(escrow, correction)),
        panel('Your correction', [correction && changes(correction, escrow.asset), facts([['Reason', values.reason]])]),
        undo && lastCorrection('It undoes this correction', seen.latest),
        hint('It moves no money. The old values stay on the escrow, under your name.'),
      ],
      action: 'Store correction',
      confirm: async () =>
        (await send(body, false)).isReplay
          ? `Escrow ${id} already had this correction, so nothing more was stored.`
          : `Corrected escrow ${id}.`,
    };
  }

  const about = [
    hint(['Escrow ', code(id)]),
    seen ? evidence(seen.latest) : progress({ error: opening.error }),
    seen && seen.first.updatedAt !== seen.latest.updatedAt && meanwhile(seen.first, seen.latest),
  ];
  return h(Dialog, { title, about, fields: form(seen?.latest), action: 'Preview', submit });
}

/** @param {string} id */
export const correct = (id) => open(h(CorrectionDialog, { id, title: 'Correct this escrow', form: correctionForm }));

/** @param {string} id */
export const extendExpiry = (id) => open(h(CorrectionDialog, { id, title: 'Extend the expiry', form: expiryForm }));
