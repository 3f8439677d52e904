// Lists, totals and the export over a million escrows, and what their indexes cost a release.
import { BASE_URL, OURS, token, withServer } from './contenders.mjs';
import { seed, withDatabase } from './data.mjs';
import { MONGODB_URI, compare, inTurns, precise, releases, rows, whole } from './runs.mjs';

const STORED = 1_000_000;
const FIRST_DAY = Date.parse('2025-01-01');

/** A year of escrows in both layouts, nearly all released. Those that are held are overdue. @param {number} n */
function varied(n) {
  const [createdAt, state] = [new Date(FIRST_DAY + n * 30_000), n % 50 ? 'released' : n % 1000 ? 'locked' : 'disputed'];
  const asset = n % 10_000 ? 'XLM' : 'EURC';
  const second = n % 3 ? { status: state, assetCode: asset, expiresAt: createdAt } : { status: null, assetCode: null, expiresAt: null };
  return { createdAt, lockStatus: state, asset, amount: (n % 100_000) / 100, contractId: `C${n % 3}`, ...second };
}

/** Milliseconds until the last byte. @param {string} path */
async function timed(path) {
  const began = performance.now();
  const reply = await fetch(`${BASE_URL}/api/v1/${path}`, { headers: { Authorization: `Bearer ${token}` } });
  for await (const _ of reply.body);
  if (!reply.ok) throw new Error(`${path}: ${reply.status}`);
  return performance.now() - began;
}

const FILTERS = [
  '', 'status=released', 'status=locked', 'status=disputed', 'status=refunded', `transactionHash=${'ab'.repeat(32)}`, 'contractId=C1',
  'contractId=C9', 'asset=xlm', 'asset=eurc', 'asset=none', 'userId=user-7', 'driverId=driver-7', 'overdue=true', 'overdue=false',
  'from=2025-03-01&to=2025-03-02', 'status=disputed&asset=eurc', 'status=released&to=2025-02-01',
];

/** Someone asks for the totals again as soon as they arrive. */
function repeatedTotals() {
  let isStopped = false;
  const asking = (async () => {
    while (!isStopped) await timed('admin/totals');
  })();
  return () => {
    isStopped = true;
    return asking;
  };
}

const without = (...indexes) => () => withDatabase(MONGODB_URI, async (db) => {
  for (const index of indexes) await db.collection('escrows').dropIndex(`escrow_release_list_${index}`);
});

export const reports = {
  async lists() {
    await seed(MONGODB_URI, STORED, varied);
    await withServer(OURS, { MONGODB_URI }, async (server) => {
      for (const filter of FILTERS) {
        const times = [await timed(`escrows?${filter}`), await timed(`escrows?${filter}`), await timed(`escrows?${filter}`)];
        rows.push([`List in ms, first and median: ${filter.slice(0, 30)}`, `${precise(times[0])}, ${precise(times.sort((a, b) => a - b)[1])}`]);
      }
      rows.push(['Totals in ms', whole(await timed('admin/totals'))]);
      rows.push(['Export in ms', whole(await timed('admin/escrows.csv')), `peak memory ${whole(server.peakMegabytes())} MB`]);
    });
  },

  async totals() {
    const beside = (name, disturb) => () => releases(OURS, { connections: 256, stored: STORED, name, disturb, mayScan: Boolean(disturb) });
    compare('Releases/s while totals add up 1,000,000 escrows', 'perSecond', await inTurns(beside('totals', repeatedTotals), beside('undisturbed')));
  },

  /** A release changes the keys of only one list index; the others are written when an escrow is funded. */
  async indexes() {
    const variants = [['all'], ['without the state index', without('status')], ['without the others', without('all', 'contractId', 'asset', 'assetCode', 'lock_status', 'refunds')]];
    compare('Releases/s with the list indexes', 'perSecond', await inTurns(...variants.map(([name, disturb]) => () => releases(OURS, { connections: 256, name, disturb }))));
  },
};
