// Lists, totals and the export over a million escrows, and what their indexes cost a release.
import { setTimeout as sleep } from 'node:timers/promises';
import { download } from './client.mjs';
import { BASE_URL, OTHER_BUILDS, OURS, token, tokenFor, withServer } from './contenders.mjs';
import { escrowId, newHash, seed, withDatabase } from './data.mjs';
import { MONGODB_URI, compare, inTurns, precise, releases, rows, whole } from './runs.mjs';

const STORED = 1_000_000;
const FIRST_DAY = Date.parse('2025-01-01');

/** A year of escrows in both layouts, nearly all released. Those that are held are overdue. @param {number} n */
function varied(n) {
  const [createdAt, state] = [new Date(FIRST_DAY + n * 30_000), n % 50 ? 'released' : n % 1000 ? 'locked' : 'disputed'];
  const asset = n % 10_000 ? 'XLM' : 'EURC';
  const second = n % 3 ? { status: state, assetCode: asset, expiresAt: createdAt } : { status: null, assetCode: null, expiresAt: null };
  const times = { lockedAt: createdAt, ...(state === 'released' && { releasedAt: new Date(createdAt.getTime() + 3_600_000) }) };
  return { createdAt, updatedAt: times.releasedAt ?? createdAt, ...times, transactions: [{ hash: newHash(), type: 'fund', recordedAt: createdAt }], lockStatus: state, asset, amount: (n % 100_000) / 100, contractId: `C${n % 3}`, ...second };
}

/** Milliseconds until the last byte. @param {string} path */
const timed = async (path) => (await download(path)).milliseconds;

const FILTERS = [
  '', 'status=released', 'status=locked', 'status=disputed', 'status=refunded', `transactionHash=${'ab'.repeat(32)}`, 'contractId=C1',
  'contractId=C9', 'asset=xlm', 'asset=eurc', 'asset=none', 'userId=user-7', 'driverId=driver-7', 'overdue=true', 'overdue=false',
  'from=2025-03-01&to=2025-03-02', 'status=disputed&asset=eurc', 'status=released&to=2025-02-01',
];

/** Someone asks for this again as soon as it arrives. @param {string} path */
const repeated = (path) => () => {
  let isStopped = false;
  const asking = (async () => {
    while (!isStopped) await timed(path);
  })();
  return () => {
    isStopped = true;
    return asking;
  };
};

const MONTH = 'from=2025-06-01&to=2025-07-01';

/** How many documents MongoDB examines meanwhile, and how long it takes. @param {string} path */
async function cost(path) {
  const examined = () => withDatabase(MONGODB_URI, async (db) => Number((await db.command({ serverStatus: 1 })).metrics.queryExecutor.scannedObjects));
  const before = await examined();
  const milliseconds = await timed(path);
  return `${whole((await examined()) - before)} in ${whole(milliseconds)} ms`;
}

/** Of 105,000 escrows, evenly mixed: 80,000 of one customer, 8,000 of another, and 21,000 of one driver. */
async function customers() {
  await seed(MONGODB_URI, 105_000, varied, (n) => ({ userId: n % 105 < 80 ? 'large' : n % 105 < 88 ? 'medium' : `user-${n}`, driverId: n % 5 ? `driver-${n}` : 'busy' }));
  await withServer(OURS, { MONGODB_URI }, async () => {
    const later = `cursor=${escrowId(20_000)}_${FIRST_DAY + 20_000 * 30_000}`;
    for (const [label, path] of [
      ['the export of 8,000', 'admin/escrows.csv?userId=medium'], ['the export of 80,000', 'admin/escrows.csv?userId=large'],
      ['the first page of 80,000', 'escrows?userId=large'], ['a late page of 80,000', `escrows?userId=large&${later}`], ['the first page of 8,000', 'escrows?userId=medium'],
    ]) rows.push([`Documents examined for ${label}`, await cost(path)]);

    const send = (path, bearer, body) => fetch(`${BASE_URL}/api/v1/${path}`, { method: body && 'POST', headers: { Authorization: `Bearer ${bearer}`, 'Content-Type': 'application/json' }, body: JSON.stringify(body) })
      .then((reply) => reply.text().then(() => reply.status));
    const release = async (n) => {
      const began = performance.now();
      if ((await send('escrow/release', token, { escrowId: escrowId(1000 * n + 50), transactionHash: newHash() })) !== 200) throw new Error('a release failed');
      return performance.now() - began;
    };
    const alone = await release(0).then(() => release(1));
    const driver = tokenFor('busy', 'driver');
    const lists = Promise.all(Array.from({ length: 200 }, () => send('escrows', driver)));
    const beside = await sleep(500).then(() => release(2));
    rows.push(['A release in ms, beside 200 lists of a driver with 21,000', precise(beside), `${precise(alone)} alone; ${(await lists).filter((status) => status === 200).length} lists got 200`]);
  });
}

const without = (...indexes) => () => withDatabase(MONGODB_URI, async (db) => {
  for (const index of indexes) await db.collection('escrows').dropIndex(`escrow_release_list_${index}`);
});

export const reports = {
  async lists() {
    await seed(MONGODB_URI, STORED, varied, (n) => ({ driverId: `driver-${n % 1000}` }));
    await withServer(OURS, { MONGODB_URI }, async (server) => {
      for (const filter of FILTERS) {
        const times = [await timed(`escrows?${filter}`), await timed(`escrows?${filter}`), await timed(`escrows?${filter}`)];
        rows.push([`List in ms, first and median: ${filter.slice(0, 30)}`, `${precise(times[0])}, ${precise(times.sort((a, b) => a - b)[1])}`]);
      }
      rows.push(['Totals in ms', whole(await timed('admin/totals'))]);
      rows.push(["A month's statement in ms", whole(await timed(`admin/statement?${MONTH}`))]);
      rows.push(['The same by driver, in ms', whole(await timed(`admin/statement?${MONTH}&groupBy=driver`))]);
      rows.push(["One driver's statement in ms, 1,000 escrows", precise(await timed(`admin/statement?${MONTH}&driverId=driver-7`))]);
      rows.push(["A month's movements.csv in ms", whole(await timed(`admin/movements.csv?${MONTH}`)), `peak memory ${whole(server.peakMegabytes())} MB`]);
      rows.push(['Export in ms', whole(await timed('admin/escrows.csv')), `peak memory ${whole(server.peakMegabytes())} MB`]);
    });
    for (const build of OTHER_BUILDS) {
      await withServer(build, { MONGODB_URI }, async () => rows.push([`Totals in ms, ${build.name}`, whole(await timed('admin/totals'))]));
    }
  },

  customers,

  async totals() {
    const beside = (name, disturb) => () => releases(OURS, { connections: 256, stored: STORED, name, disturb, mayScan: Boolean(disturb) });
    compare('Releases/s while statements add up 1,000,000 escrows', 'perSecond', await inTurns(beside('statements', repeated('admin/statement')), beside('undisturbed')));
  },

  /** A release changes the keys of only one list index; the others are written when an escrow is funded. */
  async indexes() {
    const variants = [['all'], ['without the state index', without('status')], ['without the others', without('all', 'contractId', 'asset', 'assetCode', 'lock_status', 'refunds')]];
    compare('Releases/s with the list indexes', 'perSecond', await inTurns(...variants.map(([name, disturb]) => () => releases(OURS, { connections: 256, name, disturb }))));
  },
};
