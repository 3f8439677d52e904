// A table that shows one page of a list, with buttons for the others.
import { call, session } from './api.js';
import { element, note, rows } from './dom.js';
import { addressWith, viewed } from './view.js';

/** @param {Element} section
 * @param {{field: string, size: number, empty: string, cellsOf: (item: any) => (Node | string)[], addressPart?: string}} options
 * With `addressPart`, the page is kept in the address under that name. */
export function pagedTable(section, { field, size, empty, cellsOf, addressPart }) {
  /** The cursors that led to this page. */
  let [path, trail, newest] = [null, [], 0];
  const remember = () => addressPart && history.replaceState(null, '', addressWith({ [addressPart]: trail.join(' ') }));
  const button = (text, turn) => element('button', { type: 'button', onclick: () => { turn(); remember(); refresh(); } }, text);
  const [newer, older] = [button('Newer', () => trail.pop()), button('Older', () => trail.push(older.dataset.cursor))];
  const pager = element('div', { className: 'actions', hidden: true }, newer, older);
  section.append(pager);

  async function refresh() {
    if (path === null) return;
    // Only the newest request may show its answer.
    const turn = ++newest;
    const page = await call(`${path}&limit=${size}&cursor=${trail.at(-1) ?? ''}`).catch((error) => ({ error }));
    if (turn !== newest) return;
    rows(section, page[field] ?? [], JSON.stringify, cellsOf);
    const unreadable = page.unreadable ? `${page.unreadable} more cannot be read; escrow-release check lists them.` : '';
    if (page.error) note(section, `This cannot be read. ${page.error.message}.`, true);
    else note(section, unreadable || (page[field].length ? '' : page.nextCursor ? 'Nothing so far. Older ones have yet to be searched.' : empty), Boolean(unreadable));
    [newer.disabled, older.disabled, older.dataset.cursor] = [trail.length === 0, !page.nextCursor, page.nextCursor];
    pager.hidden = newer.disabled && older.disabled;
  }

  /** Starts at the first page of another list, or shows none. @param {string | null} newPath It ends in a query. */
  function show(newPath) {
    if (newPath !== path) {
      [path, trail, pager.hidden] = [newPath, [], true];
      newest++;
      rows(section, []);
      note(section, '');
    }
    if (addressPart) trail = viewed().get(addressPart)?.split(' ').map(encodeURIComponent) ?? [];
    return refresh();
  }

  session.addEventListener('changed', () => show(null));
  return show;
}
