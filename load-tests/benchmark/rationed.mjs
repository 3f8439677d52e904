// @ts-check
// Keeping up on a rationed node: steady releases beside made-up hashes, a burst, and its drain.
import { setTimeout as sleep } from 'node:timers/promises';
import { fullProof, hashOf, onChainWithIssuer, withListener } from './chain-node.mjs';
import { BASE_URL, OURS, token, tokenFor, withServer } from './contenders.mjs';
import { escrowId, newHash, seed, withDatabase } from './data.mjs';
import { ALLOWANCE, RationedNode } from './rationed-node.mjs';
import { MONGODB_URI, precise, rows, until } from './runs.mjs';

/** @typedef {{perSecond: number, seconds: number}} Pace */
/** @typedef {import('../baseline/node_modules/mongoose').mongo.Db} Db */

const STEADY = { perSecond: 7, seconds: 60 };
const BURST = { perSecond: 21, seconds: 20 };
const RELEASES = STEADY.perSecond * STEADY.seconds + BURST.perSecond * BURST.seconds;
/** Each has one of the escrows that follow those which are released. */
const CUSTOMERS = [RELEASES, RELEASES + 1];
/** By each customer, whose rate limit is ten. */
const MADE_UP_PER_SECOND = 9;
const SAMPLES_PER_SECOND = 4;

/** @param {number} part @param {number} total */
const share = (part, total) => `${((100 * part) / total).toFixed(1)}%`;

/** Starts `work` at an even pace, and waits for all of it.
 * @template T @param {Pace} pace @param {() => Promise<T>} work */
async function atPace({ perSecond, seconds }, work) {
  const began = performance.now();
  const started = [];
  for (let count = 0; count < perSecond * seconds; count++) {
    await sleep(Math.max(0, began + (count * 1000) / perSecond - performance.now()));
    started.push(work());
  }
  return Promise.all(started);
}

/** @param {string} path @param {RequestInit} [options] */
async function statusOf(path, options) {
  const reply = await fetch(BASE_URL + path, options);
  await reply.arrayBuffer();
  return reply.status;
}

/** @param {string} bearer @param {number} escrow @param {string} transactionHash */
function report(bearer, escrow, transactionHash) {
  return statusOf('/api/v1/escrow/release', {
    method: 'POST',
    headers: { Authorization: `Bearer ${bearer}`, 'Content-Type': 'application/json' },
    body: JSON.stringify({ escrowId: escrowId(escrow), transactionHash }),
  });
}

/** Seconds since the oldest payment that the follower has not passed.
 * @param {Db} db @param {RationedNode} node */
async function followerLag(db, node) {
  const position = await db.collection('escrow_state').findOne({ cursor: { $exists: true } });
  const unread = node.payments.find((payment) => payment.id > (position?.cursor ?? ''));
  return unread ? (performance.now() - unread.paidAt) / 1000 : 0;
}

/** Releases, each reported once, beside the customers' made-up hashes.
 * @param {Db} db @param {RationedNode} node @param {string[]} customers @param {Pace} pace */
async function underLoad(db, node, customers, pace) {
  const release = () => {
    const number = node.pay();
    return report(token, number - 1, hashOf(number));
  };
  const makeUp = () => Promise.all(
    customers.map((bearer, index) => report(bearer, CUSTOMERS[index], newHash())),
  );
  const sampling = { ...pace, perSecond: SAMPLES_PER_SECOND };

  const [reports, lags, health, madeUp] = await Promise.all([
    atPace(pace, release),
    atPace(sampling, () => followerLag(db, node)),
    atPace(sampling, () => statusOf('/health')),
    atPace({ ...pace, perSecond: MADE_UP_PER_SECOND }, makeUp),
  ]);
  if (health.some((status) => status !== 200)) throw new Error('/health failed');
  return {
    passed: reports.filter((status) => status === 200).length,
    lag: Math.max(...lags),
    wasMadeUpAsked: madeUp.flat().includes(422),
  };
}

/** From the burst's last payment until the books have them all.
 * @param {Db} db @param {RationedNode} node */
async function drain(db, node) {
  const released = () => db.collection('escrows').countDocuments({ status: 'released' });
  await until(() => node.payments.length === RELEASES);
  const began = performance.now();
  // One that has been fetched and is not yet recorded costs no further call, so it does not count.
  const backlog = RELEASES - node.fetches;

  await until(async () => (await released()) === RELEASES);
  return { backlog, perSecond: (1000 * backlog) / (performance.now() - began) };
}

/** @param {Db} db @param {RationedNode} node @param {string[]} customers */
async function measure(db, node, customers) {
  const refused = () => share(node.refused, node.refused + node.served);

  const steady = await underLoad(db, node, customers, STEADY);
  if (!steady.wasMadeUpAsked) throw new Error('no made-up hash reached the node');
  rows.push(
    [
      `Reports that pass at the first try, at ${STEADY.perSecond}/s on a rationed node`,
      share(steady.passed, node.payments.length),
    ],
    ["The follower's greatest lag in seconds", precise(steady.lag)],
    ['Calls that the node refused', refused()],
  );

  const [{ backlog, perSecond }] = await Promise.all([
    drain(db, node),
    underLoad(db, node, customers, BURST),
  ]);
  rows.push(
    [
      `Payments/s while a burst's backlog of ${backlog} drains`,
      precise(perSecond),
      `${share(perSecond, ALLOWANCE)} of the allowance`,
    ],
    ['Calls that the node refused, in the whole run', refused()],
    [`Fetches for ${RELEASES} payments`, String(node.fetches)],
  );
}

export async function rationed() {
  await seed(MONGODB_URI, RELEASES + CUSTOMERS.length, onChainWithIssuer);
  const customers = CUSTOMERS.map((escrow) => tokenFor(`user-${escrow}`, 'user'));
  const node = new RationedNode();

  const run = () => withDatabase(MONGODB_URI, (db) => measure(db, node, customers));
  await withListener(node.listener, (url) => {
    return withServer(OURS, { MONGODB_URI, ...fullProof(url) }, run);
  });
}
