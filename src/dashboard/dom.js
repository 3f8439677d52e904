// Building blocks. Text only ever enters the page as text nodes.

/** @typedef {Node | string} Content */

/** @param {string} tag @param {object} properties @param {...Content} children @returns {HTMLElement} */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** @param {string} [text] */
export const code = (text) => element('code', {}, text ?? '–');

/** @param {'good' | 'warn' | 'bad' | ''} tone @param {string} text */
export const state = (tone, text) => element('span', { className: `state ${tone}` }, text);

/** @param {string} [timestamp] */
export const time = (timestamp) => timestamp?.slice(0, 19).replace('T', ' ');

/** Fills a `<dl>`, leaving out what has no value. @param {Element} list @param {[string, Content | undefined][]} pairs */
export function describe(list, pairs) {
  const given = pairs.filter(([, value]) => value !== undefined);
  list.replaceChildren(...given.map(([name, value]) => element('div', {}, element('dt', {}, name), element('dd', {}, value))));
}

/** A section's line for an empty or failed state. @param {Element} section @param {string} text */
export function note(section, text, isError = false) {
  const line = section.querySelector('.note');
  Object.assign(line, { textContent: text, hidden: !text });
  line.classList.toggle('error', isError);
}

/** Shows one row per item. Rows that stay are left in place, so keyboard focus survives a refresh.
 * @template T @param {Element} section @param {T[]} items @param {(item: T) => string} keyOf @param {(item: T) => Content[]} cellsOf */
export function rows(section, items, keyOf = String, cellsOf = () => []) {
  const table = section.querySelector('table');
  const [body, labels] = [table.tBodies[0], [...table.tHead.rows[0].cells].map((cell) => cell.textContent)];
  const keys = new Set(items.map((item) => keyOf(item)));
  for (const row of [...body.rows]) if (!keys.has(row.dataset.key)) row.remove();
  const kept = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  items.forEach((item, position) => {
    let row = kept.get(keyOf(item));
    if (!row) {
      row = element('tr', {}, ...cellsOf(item).map((content) => element('td', {}, content ?? '–')));
      row.dataset.key = keyOf(item);
      [...row.cells].forEach((cell, column) => { cell.dataset.label = labels[column]; });
    }
    if (body.rows[position] !== row) body.insertBefore(row, body.rows[position] ?? null);
  });
  table.hidden = items.length === 0;
}

/** @param {number} seconds */
export function duration(seconds) {
  const [unit, size] = [['d', 86_400], ['h', 3600], ['min', 60]].find(([, size]) => seconds >= size) ?? ['s', 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** A form's fields that have a value. @param {HTMLFormElement} form @returns {Record<string, string>} */
export const filled = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value));

/** Opens a dialog about `subject`. Resolves to its fields if it is confirmed, and otherwise to null.
 * @param {string} id @param {[string, Content | undefined][]} subject @param {Record<string, string>} [values] What its fields start with. */
export function ask(id, subject, values = {}) {
  const dialog = document.getElementById(id);
  describe(dialog.querySelector('dl'), subject);
  dialog.querySelector('form').reset();
  for (const [name, value] of Object.entries(values)) dialog.querySelector('form').elements[name].value = value;
  dialog.returnValue = '';
  dialog.showModal();
  dialog.querySelector('.cancel').onclick = () => dialog.close();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === 'confirm' ? filled(dialog.querySelector('form')) : null);
  });
}

const OUTCOME_SHOWN_MS = 6000;

/** Says how an action ended: a success for a moment, and a failure until the next action.
 * @param {Element} section @param {Promise<unknown>} action @param {string} done */
export async function report(section, action, done) {
  const line = section.querySelector('.outcome');
  const [tone, text] = await action.then(() => ['good', done], (error) => ['bad', `${error.message}.`]);
  const message = element('span', { className: tone }, text);
  line.replaceChildren(message);
  if (tone === 'good') setTimeout(() => message.remove(), OUTCOME_SHOWN_MS);
  // The button that had the focus may be about to go.
  section.querySelector('h2').focus();
}
