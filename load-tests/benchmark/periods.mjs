// @ts-check
// A year of books: closing it month by month, and paging through its drivers.
import assert from 'node:assert/strict';
import { ask, download } from './client.mjs';
import { OURS, tokenFor, withServer } from './contenders.mjs';
import { newHash, seed } from './data.mjs';
import { MONGODB_URI, inTurns, median, percent, precise, rows, whole } from './runs.mjs';

/** @typedef {{escrows: number, drivers: number, spare?: number}} Size `spare` more escrows are held from the first day, for releases. */
/** @typedef {{opening: string, funded: string, released: string, closing: string}} Figures */
/** @typedef {{assets: Figures[], groups?: unknown[], nextCursor: string | null}} Statement */
/** @typedef {{id: string, assets: Figures[]}} Period */
/** @typedef {{peakMegabytes: () => number, load: (load: import('./contenders.mjs').Load) => Promise<{perSecond: number, seconds: number}>}} Server */

const SHRINK = Number(process.env.BENCH_SHRINK ?? 1);
const [FIRST, LAST] = [0, 11];
const AMOUNT = 1000;
const HOUR = 3_600_000;
const CROWD = 200;

/** @param {number} escrows @param {number} drivers @returns {Size} */
const sized = (escrows, drivers) => ({ escrows: Math.ceil(escrows / SHRINK), drivers: Math.ceil(drivers / SHRINK) });
const startOf = (/** @type {number} */ month) => new Date(Date.UTC(2025, month));
const during = (/** @type {number} */ month) => `from=${startOf(month).toISOString()}&to=${startOf(month + 1).toISOString()}`;

/** Seeds escrows evenly over the year, and starts the service on them. All but one in 47 are released an hour later.
 * @template T @param {Size} size @param {(server: Server) => Promise<T>} work @returns {Promise<T>} */
async function withYear({ escrows, drivers, spare = 0 }, work) {
  const [start, end] = [startOf(FIRST).getTime(), startOf(LAST + 1).getTime()];
  const escrow = (/** @type {number} */ n) => {
    const lockedAt = new Date(n < escrows ? start + (n / escrows) * (end - start) : start);
    const funding = { hash: newHash(), type: 'fund', recordedAt: lockedAt };
    const held = { amount: AMOUNT, createdAt: lockedAt, updatedAt: lockedAt, lockedAt, transactions: [funding] };
    const releasedAt = new Date(lockedAt.getTime() + HOUR);
    const release = { hash: newHash(), type: 'release', recordedAt: releasedAt };
    return n < escrows && n % 47 ? { ...held, status: 'released', releasedAt, updatedAt: releasedAt, transactions: [funding, release] } : held;
  };
  const people = (/** @type {number} */ n) => (n < escrows ? { driverId: `driver-${n % drivers}` } : { driverId: `other-${n % 1000}`, userId: `shop-${n % 1000}` });
  await seed(MONGODB_URI, escrows + spare, escrow, (n) => ({ ...people(n), trackingNumber: `TRK-${n}` }));
  return withServer(OURS, { MONGODB_URI }, work);
}

/** @param {string} path @param {string} [bearer] @returns {Promise<{data: Statement, milliseconds: number}>} */
const statement = (path, bearer) => ask(path, { bearer });

/** @param {number} month @returns {Promise<Period & {milliseconds: number}>} */
async function close(month) {
  /** @type {{data: {period: Period}, milliseconds: number}} */
  const { data, milliseconds } = await ask('admin/periods', { body: { to: startOf(month + 1).toISOString() } });
  console.error(JSON.stringify({ closed: month + 1, milliseconds }));
  return { ...data.period, milliseconds };
}

/** @param {string} label @param {{milliseconds: number}} measured */
const report = (label, { milliseconds }, note = '') => rows.push([`${label}, in ms`, precise(milliseconds), note]);

/** @param {Size} size @param {Server} server */
async function closeYear({ escrows }, server) {
  const peak = () => `peak memory ${whole(server.peakMegabytes())} MB`;
  const driver = tokenFor('driver-0', 'driver');
  const closed = [await close(FIRST)];
  report(`The first close, among ${whole(escrows)} escrows`, closed[FIRST], peak());
  while (closed.length < LAST) closed.push(await close(closed.length));

  const open = await statement(`admin/statement?${during(LAST)}`);
  const ownOpen = await statement(`statement?${during(LAST)}`, driver);
  closed.push(await close(LAST));
  report('The twelfth close', closed[LAST], peak());
  report("An open month's statement, after eleven closes", open);

  for (const month of [FIRST, LAST]) {
    const read = await statement(`admin/statement?${during(month)}`);
    assert.deepEqual(read.data.assets, closed[month].assets);
    report(`The statement of closed month ${month + 1}`, read);
    const file = await download(`admin/periods/${closed[month].id}/movements.csv`);
    report(`The file of closed month ${month + 1}`, file, `${precise(file.bytes / 1e6)} MB`);
  }
  const ownClosed = await statement(`statement?${during(LAST)}`, driver);
  report("A driver's own statement of month 12, open", ownOpen);
  report("A driver's own statement of month 12, closed", ownClosed);
  rows.push(['Peak memory in MB, over the whole year', whole(server.peakMegabytes())]);

  assert.equal(closed.reduce((sum, period) => sum + Number(period.assets[0].funded), 0), escrows * AMOUNT);
  assert.deepEqual(closed[LAST].assets, open.data.assets);
  assert.deepEqual(ownClosed.data.assets, ownOpen.data.assets);
  assert.equal(ownClosed.data.assets.length, 1);
}

/** The median of five requests. @param {string} path @param {string} [bearer] */
async function typical(path, bearer) {
  const runs = [];
  while (runs.length < 5) runs.push(await statement(path, bearer));
  console.error(JSON.stringify({ path, milliseconds: runs.map((run) => run.milliseconds) }));
  return { milliseconds: median(runs, 'milliseconds') };
}

/** The last month while it is open: alone, and for a crowd of drivers beside releases. @param {Required<Size>} size @param {Server} server */
async function readOpenMonth({ escrows, drivers, spare }, server) {
  const tokens = Array.from({ length: Math.min(CROWD, drivers) }, (_, n) => tokenFor(`driver-${n}`, 'driver'));
  const own = `statement?${during(LAST)}`;
  await close(LAST - 1);
  report(`An open month's statement, among ${whole(escrows)} escrows`, await typical(`admin/${own}`));
  report("A driver's own statement of it", await typical(own, tokens[0]));

  let first = escrows;
  /** Releases a second, in rounds of two seconds. @param {(rounds: number) => boolean} goesOn */
  const releaseWhile = async (goesOn) => {
    const rates = [];
    while (goesOn(rates.length)) {
      assert.ok(first < escrows + spare, 'no escrow is left to release');
      const run = await server.load({ connections: 256, seconds: 2, first, count: escrows + spare - first });
      first += Math.ceil(run.perSecond * run.seconds) + 500;
      rates.push(run.perSecond);
    }
    console.error(JSON.stringify({ rates }));
    return rates.reduce((sum, rate) => sum + rate) / rates.length;
  };
  await releaseWhile((rounds) => rounds < 1);
  const before = await releaseWhile((rounds) => rounds < 2);

  let isAnswered = false;
  const crowd = Promise.all(tokens.map((bearer) => statement(own, bearer))).finally(() => { isAnswered = true; });
  const [answers, beside] = await Promise.all([crowd, releaseWhile(() => !isAnswered)]);
  const alone = (before + (await releaseWhile((rounds) => rounds < 2))) / 2;

  assert.ok(answers.every((answer) => answer.data.assets.length === 1));
  report(`The last answer to ${tokens.length} drivers at once`, { milliseconds: Math.max(...answers.map((answer) => answer.milliseconds)) });
  rows.push(['Releases/s meanwhile', whole(beside), `${percent(beside / alone)} of ${whole(alone)}`]);
}

/** @param {Size} size */
async function readAllGroups(size) {
  let [groups, milliseconds, cursor] = [0, 0, ''];
  do {
    const page = await statement(`admin/statement?groupBy=driver&limit=500${cursor}`);
    groups += page.data.groups?.length ?? 0;
    milliseconds += page.milliseconds;
    cursor = page.data.nextCursor ? `&cursor=${page.data.nextCursor}` : '';
  } while (cursor);
  assert.equal(groups, size.drivers);
  return { ...size, milliseconds };
}

/** @param {Size} size @returns {Promise<number>} */
const timeGroups = (size) => withYear(size, async () => {
  // Otherwise a cold start would count against the small size, and flatter the ratio.
  await readAllGroups(size);
  const [runs] = await inTurns(() => readAllGroups(size));
  const milliseconds = median(runs, 'milliseconds');
  report(`Every page of ${whole(size.drivers)} drivers, among ${whole(size.escrows)} escrows`, { milliseconds });
  return milliseconds;
});

export const periods = {
  periods() {
    const size = sized(1_000_000, 1000);
    return withYear(size, (server) => closeYear(size, server));
  },

  crowd() {
    const size = { ...sized(1_000_000, 1000), spare: 150_000 };
    return withYear(size, (server) => readOpenMonth(size, server));
  },

  async groups() {
    const [small, large] = [await timeGroups(sized(10_000, 1000)), await timeGroups(sized(100_000, 10_000))];
    rows.push(['Ten times the escrows and drivers take', `${(large / small).toFixed(1)}× as long`]);
  },
};
