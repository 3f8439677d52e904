// Correcting an escrow: say what is wrong, see before and after, and confirm.
import { change, codeOf, Failure, read } from './api.js';
import { Dialog, open } from './dialog.js';
import { authorship, changes, differences, evidence, panel } from './evidence.js';
import { choice, code, facts, field, hint, progress } from './parts.js';
import { useReading } from './reading.js';
import { h, html, useState } from './vendor.js';
import { aboutCorrection, label, STATES, words } from './words.js';

/** @import {Escrow, Values} from './types.js' */

const DELIVERY_STATUSES = ['pending', 'funded', 'assigned', 'in_progress', 'completed', 'cancelled'];

/** @param {string} name @param {string[]} values */
const oneOf = (name, values) => choice(label(name), name, [['', 'As it is'], ...values.map((it) => [it, words(it)])]);

/** @param {Escrow} [escrow] */
const form = (escrow) => [
  field('Reason', 'reason', { maxlength: 2000, required: true }),
  hint(
    'Fill in only what is wrong. If the service follows the chain, leave it all empty to adopt what the chain shows.',
  ),
  html`<div class="fields">
    ${oneOf('lockStatus', STATES)}
    ${oneOf('deliveryStatus', DELIVERY_STATUSES)}
    ${['amount', 'payerAmount'].map((name) => field(label(name), name, { inputmode: 'decimal' }))}
    ${['asset', 'assetIssuer', 'contractId', 'onChainId', 'transactionHash'].map((name) => field(label(name), name))}
  </div>`,
  escrow?.corrections?.length
    ? html`<label class="check"><input type="checkbox" name="undo" />Undo the last correction instead</label>`
    : null,
];

/** @param {Escrow} before @param {Escrow} after */
const meanwhile = (before, after) =>
  html`<div id="meanwhile" class="callout warn stack">
    <h3>Changed since you opened this form</h3>
    ${differences(before, after) || hint('Nothing that is shown here differs.')}
    ${after.corrections?.slice(before.corrections?.length).map((it) => hint(authorship(it)))}
  </div>`;

/** @param {{id: string}} props */
function Correction({ id }) {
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
  async function submit({ undo, ...values }) {
    if (!seen) throw new Failure('The escrow has not been read yet');
    const body = { ...values, ...(undo && { undo: true }), escrowId: id, updatedAt: seen.latest.updatedAt };
    const { escrow } = (await send(body, true)).data;
    const correction = escrow.corrections?.at(-1);
    return {
      view: [
        panel('Your correction', [correction && changes(correction, escrow.asset), facts([['Reason', values.reason]])]),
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
  return h(Dialog, { title: 'Correct this escrow', about, fields: form(seen?.latest), action: 'Preview', submit });
}

/** @param {string} id */
export const correct = (id) => open(h(Correction, { id }));
