// @ts-check
// What `check` costs, and how each route and command grows with the database.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { BASE_URL, BUILDS, OURS, production, token, tokenFor, withServer } from './contenders.mjs';
import { childrenMicroseconds, microseconds, mongodPid } from './cpu.mjs';
import { deliveryId, escrowId, newHash, withDatabase } from './data.mjs';
import { HELD_EVERY, seedHistory } from './history.mjs';
import { ESCROWS, MONGODB_URI, precise, rows, whole } from './runs.mjs';

/** @typedef {{milliseconds: number, examined: number, outcome: number | null}} Cost */
/** @typedef {{method?: string, body?: object, bearer?: string}} Options */

const SMALL = 1000;
const CLOSED = 'from=2025-11-01&to=2025-12-01';
const OPEN = 'from=2025-12-01&to=2026-01-01';
const CONTRACT = 'CCUEG6CDZLJO4FZ2CETCWQ65BDRESPMU32JQZPV32XWULAN73B2LUDJ5';

const COMMANDS = [
  'check', 'migrate', 'migrate --apply', `retire ${CONTRACT}`, `retire ${CONTRACT} --apply`,
  'token --role admin', 'token --revoke nobody', 'openapi', 'settings',
];
const READS = [
  `escrow/${escrowId(7)}`, `escrow/delivery/${deliveryId(8)}`, 'escrow/contract/C9', 'escrows',
  'escrows?status=locked', 'escrows?status=refunded', 'escrows?overdue=true',
  'escrows?driverId=driver-7', 'escrows?userId=user-7', `escrows?transactionHash=${'a'.repeat(64)}`,
  'events', 'admin/status', 'admin/locks', 'admin/locks/history', 'admin/webhooks',
  'admin/discrepancies', `admin/deliveries/${deliveryId(7)}`, 'admin/audit',
  `admin/audit?escrowId=${escrowId(7)}`, `admin/audit?deliveryId=${deliveryId(7)}`,
  `admin/audit?transactionHash=${'a'.repeat(64)}`, 'admin/audit?contractId=C7',
  'admin/audit?requestId=request-7', 'admin/audit?userId=nobody', 'admin/periods', 'admin/totals',
  `admin/totals?${OPEN}`, 'admin/escrows.csv', 'admin/escrows.csv?driverId=driver-7',
  ...[CLOSED, OPEN].flatMap((month) => [
    `admin/statement?${month}`, `admin/statement?${month}&groupBy=driver&steps=30`,
    `admin/statement?${month}&overview=true&steps=30`,
    `admin/statement/exceptions?${month}`, `admin/movements.csv?${month}`,
  ]),
];

/** @param {(string | undefined)[]} command @param {string} line */
function run([program = ''], line) {
  return spawnSync(program, line.split(' '), { ...production, encoding: 'utf8' });
}

/** The keys and documents that MongoDB has examined so far. @param {any} db */
async function examined(db) {
  const { scanned, scannedObjects } = (await db.command({ serverStatus: 1 })).metrics.queryExecutor;
  return Number(scanned) + Number(scannedObjects);
}

/** Times each request and command once, by its name. @param {any} db */
async function timeEverything(db) {
  /** @type {Map<string, Cost>} */
  const costs = new Map();

  /** @param {string} name @param {() => Promise<number | null>} work Gives the status. */
  async function time(name, work) {
    const before = await examined(db);
    const began = performance.now();
    const outcome = await work();
    const milliseconds = performance.now() - began;
    costs.set(name, { milliseconds, examined: (await examined(db)) - before, outcome });
  }

  /** @param {string} path @param {Options} [options] */
  async function send(path, { body, method = body ? 'POST' : 'GET', bearer = token } = {}) {
    const url = new URL(path, `${BASE_URL}/api/v1/`);
    const headers = { Authorization: `Bearer ${bearer}`, 'Content-Type': 'application/json' };
    let text = '';
    await time(`${method} ${path.replace(/\w{24,}/g, '…')}`, async () => {
      const reply = await fetch(url, { method, headers, body: JSON.stringify(body) });
      text = await reply.text();
      assert.ok(reply.status < 500, `${path}: ${text}`);
      return reply.status;
    });
    return text;
  }

  for (const line of COMMANDS) {
    await time(line.replace(CONTRACT, '…'), async () => run(OURS.command, line).status);
  }

  await withServer(OURS, { MONGODB_URI }, async () => {
    for (const path of ['/health', '/health/live', '/health/ready', '/metrics', '/admin']) {
      await send(path);
    }

    // Only the second close is kept, since both have the same name.
    await send('admin/periods', { body: { to: '2025-11-01' } });
    await send('admin/periods?dryRun=true', { body: { to: '2025-12-01' } });
    const { period } = JSON.parse(await send('admin/periods', { body: { to: '2025-12-01' } })).data;
    await send(`admin/periods/${period.id}`);
    await send(`admin/periods/${period.id}/movements.csv`);

    for (const path of READS) await send(path);
    await send(`statement?${OPEN}`, { bearer: tokenFor('driver-7', 'driver') });
    await sendChanges(send);
  });
  return costs;
}

/** @param {(path: string, options?: Options) => Promise<string>} send */
async function sendChanges(send) {
  /** @param {number} nth */
  const held = (nth) => ({ escrowId: escrowId(nth * HELD_EVERY), transactionHash: newHash() });
  const terms = { deliveryId: 'f'.repeat(24), contractId: 'CNEW', amount: 1000, asset: 'XLM' };

  const funding = { ...terms, createDelivery: {}, transactionHash: newHash() };
  const { escrow } = JSON.parse(await send('escrow/fund', { body: funding })).data;
  const correction = { escrowId: escrow._id, updatedAt: escrow.updatedAt, reason: 'Mistyped' };
  await send('escrow/correct', { body: { ...correction, amount: 100 } });
  await send('escrow/release', { body: held(1) });
  await send('escrow/refund', { body: held(2) });
  await send('escrow/resolve', { body: { ...held(3), payerAmount: 400, reason: 'Damaged' } });

  // Without a Stellar node, a receiver or anything to remove, only their refusals are timed.
  const absent = 'e'.repeat(24);
  await send('escrow/prepare', { body: { ...terms, payer: `G${'A'.repeat(52)}WHF` } });
  await send(`admin/contracts/${CONTRACT}/escrows/1`);
  await send(`admin/discrepancies/${absent}/acknowledge`, { body: { note: 'Seen' } });
  await send('admin/webhooks/replay', { body: { since: '2025-01-01' } });
  await send(`admin/webhooks/removed/${absent}`, { method: 'DELETE' });
  await send(`admin/locks/${absent}`, { method: 'DELETE' });
}

/** Runs each build's `check` on what is stored. Their findings must agree. */
async function timeChecks() {
  const mongod = await mongodPid(MONGODB_URI);
  /** @type {object | undefined} */
  let firstFindings;

  for (const { name, command } of BUILDS) {
    const [ownBefore, mongodBefore] = [childrenMicroseconds(), microseconds(mongod)];
    const { stdout } = run(command, 'check --json');
    const own = (childrenMicroseconds() - ownBefore) / 1e6;
    const inMongod = (microseconds(mongod) - mongodBefore) / 1e6;

    // Only the findings about what is stored are compared. An earlier build may lack some.
    const report = Object.entries(JSON.parse(stdout));
    const findings = Object.fromEntries(report.filter(([, value]) => value?.ids));
    assert.equal(findings.secondLayout.count, ESCROWS);
    firstFindings ??= findings;
    assert.deepEqual({ ...firstFindings, ...findings }, firstFindings);

    const label = `CPU seconds for check of ${whole(ESCROWS)} escrows, ${name}`;
    rows.push([label, precise(own + inMongod), `${precise(inMongod)} of them in mongod`]);
    console.error(JSON.stringify({ name, own, inMongod }));
  }
}

export const survey = {
  async check() {
    await seedHistory(ESCROWS);
    await timeChecks();
  },

  async survey() {
    await seedHistory(ESCROWS);
    await timeChecks();
    const large = await withDatabase(MONGODB_URI, timeEverything);
    await seedHistory(SMALL);
    const small = await withDatabase(MONGODB_URI, timeEverything);

    /** @param {Cost} cost */
    const shown = (cost) => `${precise(cost.milliseconds)} ms, ${whole(cost.examined)} examined`;
    const slowestFirst = [...large].sort(([, one], [, other]) => other.milliseconds - one.milliseconds);
    for (const [name, cost] of slowestFirst) {
      const before = /** @type {Cost} */ (small.get(name));
      assert.equal(cost.outcome, before.outcome, name);
      rows.push([`${name} (${cost.outcome})`, shown(cost), `${shown(before)} with ${whole(SMALL)}`]);
    }
  },
};
