// The list at the top: what someone should look at.
import { call, session } from './api.js';
import { duration, element } from './dom.js';
import { view } from './view.js';

const COUNTED = 100;
const RECENT_MS = 15 * 60_000;
const LATE_SECONDS = 60;
const list = document.getElementById('attention');

session.addEventListener('changed', () => list.replaceChildren());

/** Shows or clears one item, which leads to the section with that id.
 * @param {string} sectionId @param {number | string} figure Nothing is shown for 0 or ''. @param {string} label @param {() => void} [prepare] */
export function flag(sectionId, figure, label, prepare) {
  let item = [...list.children].find((child) => child.dataset.label === label);
  if (!figure) return item?.remove();
  if (!item) {
    const onclick = () => {
      prepare?.();
      document.querySelector(`#${sectionId} h2`).focus();
    };
    item = element('li', {}, element('button', { type: 'button', onclick }));
    item.dataset.label = label;
    list.append(item);
  }
  item.firstChild.textContent = `${label}: ${figure}`;
}

/** @param {string} path @param {string} field */
async function count(path, field) {
  const page = await call(`${path}&limit=${COUNTED}`);
  return page.nextCursor ? `${page[field].length}+` : page[field].length;
}

/** A figure that cannot be read stays as it was; the health strip says what is down. */
export function refreshAttention() {
  const since = new Date(Date.now() - RECENT_MS).toISOString();
  const noOtherFilter = Object.fromEntries([...document.querySelectorAll('#escrows [name]')].map((field) => [field.name, '']));
  return Promise.allSettled([
    count(`admin/audit?outcome=failed&from=${since}`, 'entries').then((failed) => flag('failures', failed, 'Failed in the last 15 min')),
    count('escrows?overdue=true', 'escrows').then((overdue) => flag('escrows', overdue, 'Overdue escrows', () => view({ ...noOtherFilter, overdue: 'true', page: '' }))),
  ]);
}

/** @param {{lagSeconds?: number, openDiscrepancies: number}} chain */
export function flagChain({ lagSeconds, openDiscrepancies }) {
  flag('discrepancies', openDiscrepancies, 'Open discrepancies');
  flag('discrepancies', lagSeconds === undefined ? 'not started' : lagSeconds > LATE_SECONDS ? duration(lagSeconds) : '', 'Follower lag');
}

/** @param {{backlog: number, oldestUnsentAt?: string, retrying: number}[]} receivers */
export function flagWebhooks(receivers) {
  const isLate = (receiver) => receiver.retrying > 0 || Date.now() - Date.parse(receiver.oldestUnsentAt) > LATE_SECONDS * 1000;
  flag('webhooks', receivers.filter(isLate).reduce((sum, receiver) => sum + receiver.backlog, 0), 'Webhook backlog');
}
