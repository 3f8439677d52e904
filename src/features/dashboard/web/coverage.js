// Which months a close takes in, and what is unusual about it.
import { localTime, monthIn, monthName, shifted } from './months.js';

/** @import {Month} from './months.js' */
/** @import {Period} from './types.js' */

/** More months than this are given as a range. */
const MAX_NAMED = 12;

/** The ids of the months from the one that `time` lies in, up to `month`. @param {string} time @param {Month} month */
function monthsSince(time, month) {
  const ids = [];
  for (let id = localTime(time, month.zone).slice(0, 7); id <= month.id; id = shifted(id, 1)) ids.push(id);
  return ids;
}

/** @param {string} time @param {string} zone */
export function isMonthStart(time, zone) {
  const month = monthIn(localTime(time, zone).slice(0, 7), zone);
  return month !== undefined && Date.parse(month.from) === Date.parse(time);
}

/** @param {string[]} names */
const listed = (names) =>
  names.length > MAX_NAMED
    ? `every month from ${names[0]} to ${names.at(-1)}`
    : new Intl.ListFormat('en-GB').format(names);

/** As `November 2026 and December 2026 (UTC)`. @param {Period} period @param {Month} month Its last. */
export function covered({ from }, month) {
  const { name, zone } = month;
  if (!from) return `${name} and all earlier months (${zone})`;

  const names = monthsSince(from, month).map(monthName);
  if (!isMonthStart(from, zone)) names[0] = `the rest of ${names[0]}`;
  return `${listed(names)} (${zone})`;
}

/** A warning, if the close takes in whole months before the chosen one.
 * @param {Period} period @param {Month} month @param {boolean} hasEarlierEscrows */
export function earlierMonths({ from }, month, hasEarlierEscrows) {
  const alone = `These figures are not those of ${month.name} alone.`;
  if (!from) {
    const previous = monthName(shifted(month.id, -1));
    return hasEarlierEscrows && `This first close also closes ${previous} and every month before it. ${alone}`;
  }

  const ids = monthsSince(from, month).slice(isMonthStart(from, month.zone) ? 0 : 1, -1);
  return ids.length > 0 && `This also closes ${listed(ids.map(monthName))}, which nobody has closed. ${alone}`;
}

/** A warning, if the close does not carry on where and how the last one ended.
 * @param {Period} period @param {string} zone @param {string | null} [lastZone] */
export function brokenBoundary({ from }, zone, lastZone) {
  if (!from) return '';

  const sentences = [];
  if (lastZone && lastZone !== zone) sentences.push(`The last close was in ${lastZone}, but this one is in ${zone}.`);
  if (!isMonthStart(from, zone)) {
    const end = localTime(from, zone);
    const name = monthName(end.slice(0, 7));
    sentences.push(`The last period ended on ${end}, so ${name} (${zone}) is split between two periods for good.`);
  }
  return sentences.join(' ');
}
