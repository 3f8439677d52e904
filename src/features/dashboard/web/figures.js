// A statement's figures.
import { aligned, caution, escrowLink, hint } from './parts.js';
import { chart } from './plots.js';
import { html } from './vendor.js';
import { money, short } from './words.js';

/** @import {AssetFigures} from './types.js' */

const LINES = /** @type {const} */ ([
  ['opening', 'Held at the start'],
  ['funded', '+ Funded'],
  ['released', '− Released'],
  ['refunded', '− Refunded'],
  ['fees', '− Fees'],
  ['adjustments', '+ Adjustments'],
  ['closing', 'Held at the end'],
]);

/** Anyone can issue an asset under any code, so the code alone does not name it.
 * @param {{asset?: string | null, assetIssuer?: string | null}} figures */
export const assetName = ({ asset, assetIssuer }) =>
  assetIssuer ? `${asset} from ${short(assetIssuer)}` : asset === 'XLM' ? asset : `${asset || 'No asset'}, no issuer`;

/** The readings up to now. The step that is under way ends now, with what is held now.
 * @param {string[]} held @param {number} elapsed The share of the month that has passed. */
function pointsOf(held, elapsed) {
  const steps = held.length - 1;
  const past = held.slice(0, Math.ceil(elapsed * steps) + 1);
  return past.map((value, step) => ({ x: Math.min(step / steps, elapsed), y: Number(value) }));
}

/** @param {AssetFigures} figures @param {number} elapsed */
function sheet(figures, elapsed) {
  const { asset, assetIssuer, held, opening, closing } = figures;
  const amount = aligned(LINES.map(([name]) => ({ amountText: figures[name], asset })));
  const title = assetName(figures);
  const line = held && pointsOf(held, elapsed);
  return html`<section class="panel stack" aria-label=${title}>
    <h3 title=${assetIssuer}>${title}</h3>
    <div class="pair">
      <dl class="sheet">
        ${LINES.map(([name, text]) => html`<div><dt>${text}</dt><dd>${amount(figures[name], asset)}</dd></div>`)}
      </dl>
      ${
        line &&
        html`<div>
          ${chart(`${title}: from ${money(opening, asset)} to ${money(closing, asset)} held`, [line])}
          ${hint(`Held ${elapsed < 1 ? 'up to today' : 'through the month'}, read once a day.`)}
        </div>`
      }
    </div>
  </section>`;
}

/** @param {{assets: AssetFigures[], unreadable: number, unreadableIds: string[]}} statement
 * @param {number} [elapsed] The share of its time that has passed. */
export const figuresOf = ({ assets, unreadable, unreadableIds }, elapsed = 1) => [
  caution(
    unreadable > 0 && [
      `Escrows left out, wholly or in part, because their amount, shares or dates cannot be read: ${unreadable}.`,
      unreadableIds.map((id) => [' ', escrowLink(id)]),
    ],
  ),
  assets.length ? assets.map((figures) => sheet(figures, elapsed)) : hint('No money was held or moved.'),
];
