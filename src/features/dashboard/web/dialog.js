// Asking before a change. A dialog closes only when its change is made or it is cancelled, so nothing typed is lost.
import { codeOf } from './api.js';
import { button, problem, submitted } from './parts.js';
import { readAgain } from './reading.js';
import { session } from './session.js';
import { store } from './store.js';
import { h, html, useLayoutEffect, useRef, useState } from './vendor.js';
import { explain } from './words.js';

/** @import {Content, Values} from './types.js' */
/** @typedef {{view: Content, action: string, confirm: () => Promise<string>}} Preview */
/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Content} [about] Shown throughout.
 * @property {Content} [fields] Hidden, and kept, during a preview.
 * @property {string} action
 * @property {(values: Values) => Promise<string | Preview>} submit Gives what was done, or what would be.
 * @property {boolean} [isGrave]
 * @property {Record<string, string>} [names] What this form calls the API's fields.
 */

/** It is held above the views, and so outlasts the row that it was opened from. */
export const dialog = store(/** @type {Content} */ (null));
/** What the last change did. */
export const notice = store('');

/** The title of the card that the dialog was opened from. @type {HTMLElement | null | undefined} */
let origin;

/** @param {Content} content */
export function open(content) {
  origin = document.activeElement?.closest('.card')?.querySelector('h2');
  notice.set('');
  dialog.set(content);
}

/** @param {Question} question */
export const ask = (question) => open(h(Dialog, question));

/** After these, the same request may be sent again as it is. */
const PASSING = /^(outcome_unknown|unauthenticated|overloaded|rate_limited|\w+_unavailable)$/;

/** @param {Question} question */
export function Dialog({ title, about, fields, action, submit, isGrave, names }) {
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const [preview, setPreview] = useState(/** @type {Preview | null} */ (null));
  const [isBusy, setBusy] = useState(false);
  const [error, setError] = useState('');
  const hasInput = useRef(false);
  const isSignedIn = session.use().standing === 'in';

  // It steps aside for a new token.
  useLayoutEffect(() => (isSignedIn ? element.current?.showModal() : element.current?.close()), [isSignedIn]);
  // The focus starts on a field or on the harmless button, so a second Enter confirms nothing.
  useLayoutEffect(() => {
    const first = element.current?.querySelector('fieldset:not([hidden]) input, .cancel');
    if (first instanceof HTMLElement) first.focus({ preventScroll: true });
  }, [preview]);
  // On a small screen, what must be read before going on may be out of sight.
  useLayoutEffect(() => {
    const news = element.current?.querySelector('#preview') ?? (error && element.current?.querySelector('#meanwhile'));
    if (news) news.scrollIntoView();
  }, [preview, error]);

  function close() {
    element.current?.close();
    dialog.set(null);
  }

  /** @param {Values} values */
  async function proceed(values) {
    if (isBusy) return;
    setBusy(true);
    setError('');
    try {
      const result = await (preview ? preview.confirm() : submit(values));
      // Someone else may have signed in meanwhile.
      if (!element.current) return;
      if (typeof result !== 'string') return setPreview(result);
      close();
      // The button that had the focus often goes with its row.
      origin?.focus({ preventScroll: true });
      notice.set(result);
      readAgain();
    } catch (failure) {
      const cause = codeOf(failure) ?? '';
      if (!PASSING.test(cause)) setPreview(null);
      if (cause !== 'unauthenticated') setError(explain(failure, names));
    } finally {
      setBusy(false);
    }
  }

  function back() {
    setError('');
    if (preview) setPreview(null);
    else close();
  }

  /** @param {Event} event */
  function onCancel(event) {
    event.preventDefault();
    if (isBusy) return;

    if (hasInput.current && !preview) setError('Nothing is stored yet. To discard what you typed, press Cancel.');
    else back();
  }

  function onInput() {
    hasInput.current = true;
    setError('');
  }

  // A browser closes a dialog at the second Escape, whatever the page says.
  const onClose = () => session.get().standing === 'in' && dialog.get() && element.current?.showModal();
  /** The second half of a double click must not confirm the preview that the first asked for. @param {MouseEvent} event */
  const onClick = (event) => event.detail > 1 && event.preventDefault();

  return html`
    <dialog ref=${element} aria-labelledby="dialog-title" onCancel=${onCancel} onClose=${onClose}>
      <form class="stack" onSubmit=${submitted(proceed)} onInput=${onInput}>
        <h2 id="dialog-title">${title}</h2>
        ${about}
        ${fields && html`<fieldset class="stack" hidden=${Boolean(preview)} inert=${isBusy}>${fields}</fieldset>`}
        ${preview && html`<div id="preview" class="stack">${preview.view}</div>`}
        <footer class="stack">
          ${problem(error)}
          <div class="actions">
            <span role="status" class=${isBusy ? 'hint busy' : ''}>${isBusy && 'Working…'}</span>
            ${button(preview ? 'Back' : 'Cancel', back, { class: 'cancel', disabled: isBusy })}
            <button class=${preview || isGrave ? 'danger' : 'primary'} aria-disabled=${isBusy} onClick=${onClick}>
              ${preview?.action ?? action}
            </button>
          </div>
        </footer>
      </form>
    </dialog>`;
}
