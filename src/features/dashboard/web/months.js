// Calendar months in a time zone. Intl knows the zones' rules.

/** @typedef {{id: string, zone: string, name: string, from: string, to: string, days: number}} Month */

const QUARTER_HOUR_MS = 900_000;

export const browserZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

/** As `2026-11-30 23:00`. @param {string | number} time @param {string} timeZone */
export const localTime = (time, timeZone) =>
  new Date(time).toLocaleString('sv', { timeZone, dateStyle: 'short', timeStyle: 'short' });

/** `2026-11` as `November 2026`. @param {string} id */
export const monthName = (id) =>
  new Date(`${id}-01T00:00Z`).toLocaleString('en', { timeZone: 'UTC', month: 'long', year: 'numeric' });

/** When the zone's clocks first show this month. @param {number} year @param {number} index From 0. @param {string} zone */
function start(year, index, zone) {
  const utc = Date.UTC(year, index);
  const monthAt = new Intl.DateTimeFormat('en', { timeZone: zone, month: 'numeric' }).format;
  // No zone is 15 hours ahead. Searching gets a clock change at midnight right too.
  let time = utc - 60 * QUARTER_HOUR_MS;
  while (Number(monthAt(time)) !== (index % 12) + 1) time += QUARTER_HOUR_MS;
  return new Date(time).toISOString();
}

/** @param {string} id As `2026-11`. @param {string} zone @returns {Month | undefined} Nothing, unless both exist. */
export function monthIn(id, zone) {
  if (!/^2\d{3}-(0[1-9]|1[0-2])$/.test(id)) return undefined;
  const [year, index] = [Number(id.slice(0, 4)), Number(id.slice(5)) - 1];
  try {
    const name = monthName(id);
    const days = new Date(year, index + 1, 0).getDate();
    return { id, zone, name, days, from: start(year, index, zone), to: start(year, index + 1, zone) };
  } catch {
    return undefined;
  }
}

/** @param {string} id @param {number} months */
export const shifted = (id, months) =>
  new Date(Date.UTC(Number(id.slice(0, 4)), Number(id.slice(5)) - 1 + months)).toISOString().slice(0, 7);
