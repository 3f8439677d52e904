// Closing the books up to a month's end, and the periods that are closed.
import { change, codeOf, Failure, LONG, read, save } from './api.js';
import { brokenBoundary, covered, earlierMonths } from './coverage.js';
import { Dialog, open } from './dialog.js';
import { figuresOf } from './figures.js';
import { localTime } from './months.js';
import { usePages } from './paging.js';
import { card, caution, code, download, facts, field, hint, table } from './parts.js';
import { readAgain } from './reading.js';
import { h } from './vendor.js';
import { counted } from './words.js';

/** @import {Month} from './months.js' */
/** @import {Period, Values} from './types.js' */

/** @param {Period} period @param {string} zone */
const span = ({ from, to }, zone) => `${from ? localTime(from, zone) : 'The beginning'} to ${localTime(to, zone)}`;

/** @param {Period} period @param {string} zone */
export const closer = ({ closedBy, closedAt, note }, zone) =>
  `by ${closedBy} on ${localTime(closedAt, zone)}${note ? `, with the note “${note}”` : ''}`;

/** @param {Period} period */
const content = ({ from, assets, unreadable }) => JSON.stringify([from, assets, unreadable]);

/** @returns {Promise<Period | undefined>} */
export const lastPeriod = async () => (await read('admin/periods', { limit: 1 })).periods[0];

/** @param {string} time */
const hasEscrowsBefore = async (time) => (await read('escrows', { to: time, limit: 1 })).escrows.length > 0;

/** @param {Month} month */
export function closeMonth(month) {
  const { name, zone, from, to } = month;

  /** @param {Values} values @param {boolean} isPreview */
  const send = (values, isPreview) =>
    change('admin/periods', { dryRun: isPreview ? 'true' : '' }, { ...values, to, zone }, LONG).catch((error) => {
      if (codeOf(error) === 'period_closed')
        throw new Failure('Another close has taken in this month meanwhile, so yours was not stored');
      if (codeOf(error) !== 'follower_behind') throw error;
      throw new Failure(
        'The service has not yet read the chain up to the end of this month. Try again once it has caught up',
      );
    });

  /** @param {Values} values */
  async function submit(values) {
    const { data, isReplay } = await send(values, true);
    const { period } = data;
    if (isReplay) {
      readAgain();
      throw new Failure(`${name} is closed already, ${closer(period, zone)}`);
    }
    const overdue = await read('escrows', { overdue: 'true', to, limit: 100 });
    const last = await lastPeriod();
    const hasEarlierEscrows = !period.from && (await hasEscrowsBefore(from));
    return {
      view: [
        caution(earlierMonths(period, month, hasEarlierEscrows)),
        caution(brokenBoundary(period, zone, last?.zone)),
        facts([
          [`Period (${zone})`, span(period, zone)],
          ['Open discrepancies', String(period.openDiscrepancies)],
          ['Overdue escrows', String(counted(overdue.escrows, overdue.nextCursor))],
          ['Unreadable escrows', String(period.unreadable)],
          ['Note', values.note],
        ]),
        caution(
          period.openDiscrepancies > 0 && 'Whatever comes of the open discrepancies will count in a later month.',
        ),
        figuresOf(period),
      ],
      action: `Close ${covered(period, month)} for good`,
      async confirm() {
        const closed = await send(values, false);
        if (closed.isReplay) return `${name} was closed already, ${closer(closed.data.period, zone)}.`;
        const isAsShown = content(closed.data.period) === content(period);
        return `Closed ${covered(closed.data.period, month)}.${isAsShown ? '' : ' Its figures changed after your preview, so read them again.'}`;
      },
    };
  }

  open(
    h(Dialog, {
      title: `Close ${name}`,
      about:
        hint(`Nothing reopens a period. Its figures and its file never change, and later news counts in the next open month.
        The first close can take several minutes.`),
      fields: field('Note (optional)', 'note', { maxlength: 2000 }),
      action: 'Preview',
      submit,
    }),
  );
}

/** @param {string} when @param {string} zone */
export const fileName = (when, zone) => `movements-${when}-${zone.replaceAll('/', '-')}.csv`;

/** @param {{zone: string}} props */
export function Periods({ zone }) {
  const file = (/** @type {Period} */ { id, to }) =>
    save(
      'admin/periods/{id}/movements.csv',
      { id },
      fileName(`until-${localTime(to, zone).replace(' ', 'T').replace(':', '')}`, zone),
    );
  const pages = usePages({
    subject: 'periods',
    load: (cursor) => read('admin/periods', { limit: 6, cursor }),
    empty: 'No period has been closed.',
    show: ({ periods }) =>
      table(periods, (it) => it.to, {
        Period: (period) => [span(period, zone), hint(period.zone && `Closed in ${period.zone}`)],
        Closed: (it) => closer(it, zone),
        "File's SHA-256": (it) => code(it.checksum),
        '': (it) => download('Download', () => file(it)),
      }),
  });
  return card('periods', 'Closed periods', pages, hint(`Times in ${zone}`));
}
