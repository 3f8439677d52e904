// Saves a file from the service.
import { LONG_TIMEOUT_MS, request } from './api.js';
import { element, report } from './dom.js';

/** The file is offered only once all of it has arrived. @param {string} path @param {string} name */
async function save(path, name) {
  const reply = await request(path, { timeout: LONG_TIMEOUT_MS });
  const file = await reply.blob().catch(() => Promise.reject(new Error('The export failed halfway, so nothing was saved')));
  const href = URL.createObjectURL(file);
  element('a', { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** @param {HTMLButtonElement} button @param {string} path @param {string} name */
export async function download(button, path, name) {
  button.disabled = true;
  await report(button.closest('section'), save(path, name), 'Exported.');
  button.disabled = false;
}
