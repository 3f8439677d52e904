// One page of a list, with buttons for the others.
import { address, amended, go } from './address.js';
import { button, hint, progress } from './parts.js';
import { useReading } from './reading.js';
import { html, useLayoutEffect, useRef, useState } from './vendor.js';

/** @import {Content} from './types.js' */

/** @template {{nextCursor: string | null}} Page
 * @param {object} list
 * @param {unknown} list.subject All that `load` depends on. Another subject starts at its first page.
 * @param {(cursor?: string) => Promise<Page>} list.load
 * @param {(page: Page) => Content} list.show Nothing, if the page is empty.
 * @param {string} list.empty What is said if the whole list is.
 * @param {boolean} [list.isInAddress] */
export function usePages({ subject, load, show, empty, isInAddress }) {
  const key = JSON.stringify(subject);
  const [own, setOwn] = useState({ key, cursors: /** @type {string[]} */ ([]) });
  const inAddress = address.use().params.page?.split(' ');
  /** Those that led to this page. */
  const cursors = (isInAddress ? inAddress : own.key === key && own.cursors) || [];
  const reading = useReading([key, cursors], () => load(cursors.at(-1)));
  const top = useRef(/** @type {HTMLElement | null} */ (null));
  const last = useRef({ key, page: reading.data, wasTurned: false });
  // The old page stays, dimmed, while the next is read, so that nothing moves under the pointer.
  const page = reading.data ?? (last.current.key === key && !reading.error ? last.current.page : undefined);
  const rows = page && show(page);
  const next = reading.data?.nextCursor;

  /** @param {string[]} to */
  const turn = (to) =>
    isInAddress ? go(amended({ page: to.join(' ') }), 'replaceState') : setOwn({ key, cursors: to });

  useLayoutEffect(() => {
    if (!reading.data) return;
    if (last.current.wasTurned) {
      top.current?.focus({ preventScroll: true });
      if ((top.current?.getBoundingClientRect().top ?? 0) < 0) top.current?.scrollIntoView();
    }
    last.current = { key, page: reading.data, wasTurned: false };
    // A last page that has emptied says nothing about the pages before it.
    if (!rows && !next && cursors.length) turn(cursors.slice(0, -1));
  }, [reading.data]);

  /** @param {string} text @param {string[] | false} to */
  const turner = (text, to) =>
    button(
      text,
      () => {
        last.current.wasTurned = true;
        if (to) turn(to);
      },
      { disabled: !to },
    );
  const isSettled = Boolean(reading.data ?? reading.error);
  const isWhole = !page?.nextCursor && !cursors.length;

  return html`
    <div class="stack pages" ref=${top} tabindex="-1" aria-busy=${!isSettled}>
      ${progress({ data: page, error: reading.error })}
      ${rows || (reading.data && hint(isWhole ? empty : next && 'Nothing so far. Older ones have yet to be searched.'))}
      ${
        !isWhole &&
        html`<div class="actions">
          <span class="hint">Page ${cursors.length + 1}</span>
          ${turner('Newer', isSettled && cursors.length > 0 && cursors.slice(0, -1))}
          ${turner('Older', next ? [...cursors, next] : false)}
        </div>`
      }
    </div>`;
}
