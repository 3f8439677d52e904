// Building blocks. Text only ever enters the page as text nodes.
import { address, link } from './address.js';
import { h, html, useLayoutEffect, useState } from './vendor.js';
import { explain, figure, words } from './words.js';

/** @import {Content, Values} from './types.js' */
/** @typedef {'good' | 'warn' | 'bad' | ''} Tone */

/** @type {Record<string, Tone>} */
const TONES = {
  released: 'good',
  refunded: 'good',
  resolved: 'good',
  disputed: 'bad',
  cancelled: 'bad',
  expired: 'warn',
};

/** @param {string | null} [text] */
export const code = (text) => text && html`<code>${text}</code>`;

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => html`<span class="state ${tone}">${text}</span>`;

/** An escrow's or a delivery's. @param {string} name */
export const state = (name) => badge(TONES[name] ?? '', words(name));

/** @param {Content} text */
export const hint = (text) => text && html`<p class="hint">${text}</p>`;

/** @param {Content} text */
export const problem = (text) => text && html`<p class="callout bad" role="alert">${text}</p>`;

/** @param {Content} text */
export const caution = (text) => text && html`<p class="callout warn">${text}</p>`;

/** Says that a reading has failed, or is on its way. @param {{data?: unknown, error?: string}} reading */
export const progress = ({ data, error }, waiting = 'Loading…') =>
  error
    ? problem(`This cannot be read now. ${error}`)
    : data === undefined && html`<p class="hint busy">${waiting}</p>`;

/** @param {string} name */
export const escrowLink = (name) => html`<a href=${link('escrows', { find: name })}><code>${name}</code></a>`;

/** @param {string} id @param {Content} title @param {Content} body @param {Content} [aside] */
export const card = (id, title, body, aside) => html`
  <section id=${id} class="card" aria-labelledby="${id}-title">
    <header><h2 id="${id}-title" tabindex="-1">${title}</h2>${aside}</header>
    ${body}
  </section>`;

/** Named values, leaving out those that are absent. @param {[string, Content][]} pairs */
export const facts = (pairs) =>
  html`<dl>${pairs.map(([name, value]) => value && html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;

/** Writes these amounts so that, in a column, their decimal points line up.
 * @param {{amountText: string, asset?: string | null}[]} all @returns {(amount: string, asset?: string | null) => Content} */
export function aligned(all) {
  const places = Math.max(2, ...all.map((it) => it.amountText.split('.')[1]?.length ?? 0));
  const width = `${Math.max(...all.map((it) => it.asset?.length ?? 1))}ch`;
  return (amount, asset) =>
    html`<span class="amount"><span>${figure(amount, places)}</span> <small style=${{ width }}>${asset ?? '?'}</small></span>`;
}

/** On a phone, each row becomes a block. A column without a name holds buttons.
 * @template T @param {T[]} items @param {(item: T) => string} keyOf Keeps focus in a row that moves.
 * @param {Record<string, (item: T) => Content>} columns @param {string[]} [numeric] The columns that hold amounts. */
export function table(items, keyOf, columns, numeric = ['Amount']) {
  const kind = (/** @type {string} */ name) =>
    numeric.includes(name) ? 'number' : name.endsWith('(UTC)') ? 'time' : name ? undefined : 'buttons';
  const row = (/** @type {T} */ item) =>
    Object.entries(columns).map(([name, cell]) => html`<td data-label=${name} class=${kind(name)}>${cell(item)}</td>`);
  return (
    items.length > 0 &&
    html`<table>
      <thead><tr>${Object.keys(columns).map((name) => html`<th class=${kind(name)} aria-label=${name || 'Actions'}>${name}</th>`)}</tr></thead>
      <tbody>${items.map((item) => html`<tr key=${keyOf(item)}>${row(item)}</tr>`)}</tbody>
    </table>`
  );
}

/** @param {string} text @param {() => unknown} onClick @param {Record<string, unknown>} [attributes] */
export const button = (text, onClick, attributes) =>
  html`<button type="button" onClick=${onClick} ...${attributes}>${text}</button>`;

/** @param {string} text @param {string} name @param {Record<string, unknown>} [attributes] */
export const field = (text, name, attributes) =>
  html`<label>${text}<input name=${name} autocomplete="off" ...${attributes} /></label>`;

/** @param {string} text @param {string} name @param {string[][]} options Each value with its text.
 * @param {Record<string, unknown>} [attributes] */
export const choice = (text, name, options, attributes) => html`
  <label>${text}<select name=${name} aria-label=${text} ...${attributes}>
    ${options.map(([value, shown]) => html`<option value=${value}>${shown}</option>`)}
  </select></label>`;

/** @param {HTMLFormElement} form @returns {Values} */
export const filled = (form) =>
  Object.fromEntries(
    [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]).filter(([, value]) => value),
  );

/** @param {(values: Values) => unknown} handle */
export const submitted = (handle) => (/** @type {SubmitEvent & {currentTarget: HTMLFormElement}} */ event) => {
  event.preventDefault();
  handle(filled(event.currentTarget));
};

/** @param {{text: string, save: () => Promise<unknown>}} props */
function Download({ text, save }) {
  const [{ isBusy, error }, set] = useState({ isBusy: false, error: '' });
  // A failure is about what was chosen at the time.
  useLayoutEffect(() => set((old) => ({ ...old, error: '' })), [address.use()]);
  async function start() {
    set({ isBusy: true, error: '' });
    set({ isBusy: false, error: await save().then(() => '', explain) });
  }
  return [button(text, start, { disabled: isBusy, class: isBusy ? 'busy' : '' }), problem(error)];
}

/** @param {string} text @param {() => Promise<unknown>} save */
export const download = (text, save) => h(Download, { text, save });
