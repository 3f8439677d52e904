// The third view: one month's figures, its file, and closing it.
import { address, amended, go, link } from './address.js';
import { codeOf, LONG, read, save } from './api.js';
import { closeMonth, closer, fileName, lastPeriod, Periods } from './closing.js';
import { contractsCard } from './contracts.js';
import { isMonthStart } from './coverage.js';
import { notice } from './dialog.js';
import { assetName, figuresOf } from './figures.js';
import { browserZone, localTime, monthIn, shifted } from './months.js';
import { aligned, badge, button, card, choice, download, escrowLink, hint, problem, progress, table } from './parts.js';
import { readAgain, useReading } from './reading.js';
import { h, html, useLayoutEffect, useState } from './vendor.js';
import { capital } from './words.js';

/** @import {Month} from './months.js' */
/** @import {Reading} from './reading.js' */
/** @import {Data, Period, Status} from './types.js' */

const DRIVERS_PER_PAGE = 25;
const YEARS_OFFERED = 10;

/** The periods that end after `time`, newest first. @param {string} time */
async function periodsAfter(time) {
  /** @type {Period[]} */
  const all = [];
  /** @type {string | null} */
  let cursor = '';
  while (cursor !== null) {
    /** @type {Data<'admin/periods'>} */
    const { periods, nextCursor } = await read('admin/periods', { limit: 100, cursor });
    const later = periods.filter((it) => Date.parse(it.to) > Date.parse(time));
    all.push(...later);
    cursor = later.length < periods.length ? null : nextCursor;
  }
  return all;
}

/** @param {Month} month @param {Period[]} periods */
function standing(month, periods) {
  const closing = periods.findLast((it) => Date.parse(it.to) >= Date.parse(month.to));
  if (closing) {
    const text = `Closed ${closer(closing, month.zone)}. These figures and the file never change.`;
    return { mark: badge('good', 'Final'), text, isClosed: true, isClosable: false };
  }
  const isClosable = Date.parse(month.to) <= Date.now();
  const part = periods[0] ? `It is closed only up to ${localTime(periods[0].to, month.zone)}. ` : '';
  const why = isClosable
    ? 'Until it is closed, a late report can change these figures.'
    : 'It can be closed once it has ended.';
  return { mark: badge('warn', 'Not final'), text: `This month is open. ${part}${why}`, isClosed: false, isClosable };
}

/** @param {Data<'admin/statement'>} statement @param {string} zone */
function exceptionsOf({ overview }, zone) {
  const { exceptions: rows = [], exceptionCount: count = 0 } = overview ?? {};
  const amount = aligned(rows);
  const list = table(rows, (it) => it.id, {
    'Counts on': (it) => localTime(it.at, zone),
    Why: (it) => [
      it.isLate && [
        badge('warn', 'Late'),
        hint(it.movedAt && `It happened on ${localTime(it.movedAt, zone)}, in closed time.`),
      ],
      it.isReversal && [badge('warn', 'Reversal'), hint('It takes back an earlier movement.')],
    ],
    Movement: (it) => [capital(it.kind), hint(assetName(it))],
    Escrow: (it) => [escrowLink(it.escrowId), hint(it.trackingNumber)],
    Amount: (it) => amount(it.amountText, it.asset),
  });
  return card('exceptions', 'Late items and reversals', [
    hint(list ? 'These are included in the figures above.' : 'This month has none.'),
    list,
    hint(count > rows.length && `These are the first ${rows.length} of ${count}. The file has them all.`),
  ]);
}

/** The overview brings thousands of drivers, so only those beyond it are asked for.
 * @param {{first: Data<'admin/statement'>, month: Month}} props */
function Drivers({ first, month: { from, to } }) {
  const [wanted, setWanted] = useState({ known: first.groups ?? [], cursor: '' });
  const [count, setCount] = useState(DRIVERS_PER_PAGE);
  const query = { from, to, groupBy: 'driver', limit: DRIVERS_PER_PAGE, cursor: wanted.cursor };
  const load = async () => (wanted.cursor ? read('admin/statement', query, LONG) : first);
  const reading = useReading(wanted.cursor, load, { isLive: false });
  const known = [...wanted.known, ...((wanted.cursor && reading.data?.groups) || [])];
  const groups = known.slice(0, count);
  const rows = groups.flatMap(({ id, assets }) => assets.map((figures) => ({ id, ...figures })));
  const columns = /** @type {const} */ ({
    Earned: 'released',
    Fees: 'fees',
    Adjustments: 'adjustments',
  });
  const amount = aligned(
    rows.flatMap((it) => Object.values(columns).map((name) => ({ amountText: it[name], asset: it.asset }))),
  );
  /** @param {(typeof columns)[keyof typeof columns]} name */
  const cell = (name) => (/** @type {(typeof rows)[number]} */ it) => amount(it[name], it.asset);
  const cells = Object.fromEntries(Object.entries(columns).map(([title, name]) => [title, cell(name)]));
  const cursor = reading.data?.nextCursor;
  const hasMore = known.length > count || Boolean(cursor);

  function showMore() {
    setCount(count + DRIVERS_PER_PAGE);
    if (cursor && known.length < count + DRIVERS_PER_PAGE) setWanted({ known, cursor });
  }

  return (
    (rows.length > 0 || hasMore || Boolean(wanted.cursor)) &&
    card('drivers', "Drivers' earnings", [
      table(
        rows,
        (it) => `${it.id} ${it.asset} ${it.assetIssuer}`,
        { Driver: (it) => [it.id ?? 'No driver', hint(assetName(it))], ...cells },
        Object.keys(columns),
      ),
      progress(reading),
      hasMore && html`<div class="actions">${button('More drivers', showMore)}</div>`,
    ])
  );
}

/** Saves the rows that the figures on screen add up, or has the figures added up again.
 * @param {Month} month @param {Data<'admin/statement'>} statement @param {string} name */
async function saveMovements({ from, to }, { overview }, name) {
  notice.set('');
  try {
    await save('admin/movements.csv', { from, to, digest: overview?.digest }, name);
  } catch (error) {
    if (codeOf(error) !== 'books_changed') throw error;
    notice.set('The books have changed, so nothing was saved. Read the new figures, and download again.');
    readAgain();
  }
}

/** @param {{month: Month}} props */
function Statement({ month }) {
  const { id, name, zone, from, to, days } = month;
  const query = { from, to, steps: days, overview: 'true' };
  // The periods are read first, so figures are called final only if they were when they were added up.
  async function load(/** @type {AbortSignal} */ signal) {
    const periods = await periodsAfter(from);
    return { periods, statement: await read('admin/statement', query, { ...LONG, signal }), at: Date.now() };
  }
  const reading = useReading(month, load, { isLive: false });
  const title = `${name}, ${zone}`;
  if (reading.isStale || !(reading.data || reading.error)) return card('statement', title, progress({}, 'Adding up…'));
  if (reading.error || !reading.data) return card('statement', title, progress(reading));

  const { periods, statement, at } = reading.data;
  const elapsed = Math.min(1, (at - Date.parse(from)) / (Date.parse(to) - Date.parse(from)));
  const { mark, text, isClosed, isClosable } = standing(month, periods);
  const file = fileName(id, zone).replace(/\.csv$/, isClosed ? '.csv' : '-not-final.csv');
  const body = [
    hint(isClosed ? text : `${text} Added up on ${localTime(at, zone)}.`),
    html`<div class="row">
      ${isClosable && button(`Close ${name}…`, () => closeMonth(month), { class: 'primary' })}
      ${download('Download movements', () => saveMovements(month, statement, file))}
      ${!isClosed && button('Add up again', readAgain)}
    </div>`,
    figuresOf(statement, elapsed),
    hint(
      'Money counts in the month in which it moved, net of reversals. The file has these same movements, one to a row.',
    ),
  ];
  return [
    card('statement', title, body, mark),
    exceptionsOf(statement, zone),
    h(Drivers, { key: at, first: statement, month }),
  ];
}

/** @param {Month} month */
function monthCards(month) {
  if (Date.parse(month.from) <= Date.now()) return h(Statement, { month });
  return card('statement', `${month.name}, ${month.zone}`, hint('This month has not begun.'));
}

/** The zone of the last close. If that named none, its end may still tell UTC from the browser's. */
async function usualZone() {
  const last = await lastPeriod();
  if (!last) return browserZone();
  return last.zone ?? [browserZone(), 'UTC'].find((zone) => isMonthStart(last.to, zone)) ?? browserZone();
}

/** Puts the usual zone into an address that names none. */
function ZoneFinder() {
  const reading = useReading('zone', usualZone, { isLive: false });
  useLayoutEffect(() => {
    if (reading.data) go(amended({ zone: reading.data }), 'replaceState');
  }, [reading.data]);
  return progress(reading);
}

/** @param {{status: Reading<Status>}} props */
export function Books({ status }) {
  const { zone } = address.use().params;
  return zone ? h(BooksInZone, { zone, status }) : h(ZoneFinder, {});
}

/** @param {{zone: string, status: Reading<Status>}} props */
function BooksInZone({ zone, status }) {
  const { params } = address.use();
  const isRealZone = monthIn('2000-01', zone) !== undefined;
  const current = localTime(Date.now(), isRealZone ? zone : browserZone()).slice(0, 7);
  const { month: id = current } = params;
  // The default goes into the address too, so that a link means the same in another month.
  useLayoutEffect(() => {
    if (!params.month) go(link('books', { month: id, zone }), 'replaceState');
  }, [params.month]);
  const month = monthIn(id, zone);
  const [year = '', number = ''] = (month ? id : current).split('-');

  const years = [year, ...Array.from({ length: YEARS_OFFERED }, (_, back) => shifted(current, -12 * back).slice(0, 4))];
  const months = Array.from({ length: 12 }, (_, index) => [
    String(index + 1).padStart(2, '0'),
    new Date(2000, index).toLocaleString('en', { month: 'long' }),
  ]);
  const options = (/** @type {string[]} */ values) => [...new Set(values)].sort().map((it) => [it, it]);
  /** @param {string} value @param {(chosen: string) => Record<string, string>} changes */
  const bound = (value, changes) => ({
    value,
    onChange: (/** @type {{currentTarget: HTMLSelectElement}} */ event) =>
      go(amended(changes(event.currentTarget.value))),
  });
  /** @param {string} sign @param {string} text @param {number} by */
  const step = (sign, text, by) =>
    button(sign, () => go(amended({ month: shifted(`${year}-${number}`, by) })), { 'aria-label': text });

  return [
    html`<div id="month">
      ${step('‹', 'Previous month', -1)}
      ${choice(
        'Month',
        'month',
        months,
        bound(number, (it) => ({ month: `${year}-${it}` })),
      )}
      ${choice(
        'Year',
        'year',
        options(years),
        bound(year, (it) => ({ month: `${it}-${number}` })),
      )}
      ${step('›', 'Next month', 1)}
      ${choice(
        'Time zone',
        'zone',
        options([zone, 'UTC', ...Intl.supportedValuesOf('timeZone')]),
        bound(zone, (it) => ({ zone: it })),
      )}
    </div>`,
    month
      ? monthCards(month)
      : problem('The address names a month or a time zone that does not exist. Choose one above.'),
    month && contractsCard(status, zone),
    month && h(Periods, { zone }),
  ];
}
