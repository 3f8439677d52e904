// @ts-check
// More callers than MongoDB can serve, who retry a 503 at once, against a load that it can serve.
import { setTimeout as sleep } from 'node:timers/promises';
import { BASE_URL, BUILDS, withServer } from './contenders.mjs';
import { heldTo, mongodPid } from './cpu.mjs';
import { MongoClient, deliveryId, seed } from './data.mjs';
import { MONGODB_URI, WARM_UP, rows, whole } from './runs.mjs';
import { countOf, pairedRatio, percentile, sum } from './statistics.mjs';

/** @typedef {{perSecond: number, seconds: number, unknownOutcomes: number, latencies: Record<string, import('./statistics.mjs').Histogram>}} Run */
/** @typedef {(load: {connections: number, seconds: number, kind?: string, count?: number}) => Promise<Run>} Load */
/** @typedef {{label: string, servable: number, excessive: number, burst: number, seconds: number, stored: number, share?: number}} Case */

const ROUNDS = Number(process.env.BENCH_OVERLOAD_ROUNDS ?? 6);
const HEALTH_INTERVAL_MS = 250;
/** The orphan appears this long into a round. */
const ORPHAN_DELAY_MS = 1000;
/** Long enough for the service to close the slots that a load has opened. */
const CALM_MS = 5000;

/** Leaves a transaction open under the service's name. Returns the milliseconds until its delivery can be written.
 * @param {any} client @param {number} number */
async function orphanLifetime(client, number) {
  await sleep(ORPHAN_DELAY_MS);
  const [session, deliveries] = [client.startSession(), client.db().collection('deliveries')];
  const touch = [{ _id: deliveryId(number) }, { $inc: { __v: 1 } }];
  session.startTransaction();
  await deliveries.updateOne(...touch, { session });
  const began = performance.now();
  await deliveries.updateOne(...touch);
  return performance.now() - began;
}

/** The milliseconds of the slowest answer from /health until `load` ends. @param {Promise<Run>} load */
async function slowestHealth(load) {
  let slowest = 0;
  while (await Promise.race([load.then(() => false), sleep(HEALTH_INTERVAL_MS, true)])) {
    const began = performance.now();
    await (await fetch(`${BASE_URL}/health`)).text();
    slowest = Math.max(slowest, performance.now() - began);
  }
  return slowest;
}

/** @param {Case} setting @param {Load} load @param {any} client @returns {Promise<Record<string, string>>} */
async function measure({ servable, excessive, burst, seconds, stored }, load, client) {
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    const calm = await load({ connections: servable, seconds });
    await sleep(CALM_MS);
    const loading = load({ connections: excessive, seconds });
    const orphan = orphanLifetime(client, stored - 1 - round);
    const [over, health] = await Promise.all([loading, slowestHealth(loading)]);
    await sleep(CALM_MS);
    const after = await load({ kind: 'burst', connections: burst, count: burst, seconds: 10 });
    rounds.push({ calm, over, after, health, orphan: await orphan });
    console.error(JSON.stringify({ round, calm: calm.perSecond, over: over.perSecond, health, orphan: await orphan }));
  }
  const [calm, over, after] = [rounds.map((it) => it.calm), rounds.map((it) => it.over), rounds.map((it) => it.after)];
  const replies = (/** @type {Run[]} */ runs, /** @type {number} */ status) => runs.map((run) => run.latencies[status] ?? {});
  const rate = (/** @type {Run[]} */ runs, /** @type {number} */ status) => whole(countOf(replies(runs, status)) / sum(runs.map((run) => run.seconds)));
  const p99 = (/** @type {Run[]} */ runs, /** @type {number} */ status) => whole(percentile(replies(runs, status), 0.99));
  const ratio = pairedRatio(over.map((run) => run.perSecond), calm.map((run) => run.perSecond));
  return {
    [`successes/s at ${servable} and at ${whole(excessive)} connections`]: `${rate(calm, 200)} and ${rate(over, 200)} (${ratio})`,
    'their p99 in ms': `${p99(calm, 200)} and ${p99(over, 200)}`,
    [`the p99 of each round at ${whole(excessive)} connections`]: over.map((run) => p99([run], 200)).join('; '),
    '503s/s, and their p99 in ms': `${rate(over, 503)}, ${p99(over, 503)}`,
    'successes, 500s, and outcome_unknown among those': `${whole(countOf(replies(over, 200)))}; ${countOf(replies(over, 500))}; ${sum(over.map((run) => run.unknownOutcomes))}`,
    'the longest that an abandoned transaction lasted, in ms': whole(Math.max(...rounds.map((it) => it.orphan))),
    'the slowest /health, in ms': whole(Math.max(...rounds.map((it) => it.health))),
    [`successes of a burst of ${whole(burst)}, after a calm, and their p99 in ms`]: `${whole(countOf(replies(after, 200)))} of ${whole(burst * ROUNDS)}, ${p99(after, 200)}`,
  };
}

/** @param {Case} setting */
async function overloaded(setting) {
  /** @type {Record<string, string>[]} */
  const results = [];
  for (const build of BUILDS) {
    await seed(MONGODB_URI, setting.stored);
    const client = await MongoClient.connect(MONGODB_URI, { driverInfo: { name: 'escrow-release' }, minPoolSize: 2 });
    await withServer(build, { MONGODB_URI }, async (server) => {
      let first = (await server.load(WARM_UP)).sent;
      /** @type {Load} */
      const load = async (how) => {
        const run = await server.load({ first, count: setting.stored, mayShed: true, mayFail: true, ...how });
        first += run.sent;
        return run;
      };
      const work = () => measure(setting, load, client);
      results.push(await (setting.share ? heldTo(await mongodPid(MONGODB_URI), setting.share, work) : work()));
    }).finally(() => client.close());
  }
  for (const [name, ours] of Object.entries(results[0])) {
    rows.push([`${setting.label}: ${name}`, ours, results.slice(1).map((theirs, i) => `${BUILDS[i + 1].name}: ${theirs[name]}`).join('; ')]);
  }
}

export const overload = {
  overload: () => overloaded({ label: 'A healthy MongoDB', servable: 256, excessive: 2000, burst: 1500, seconds: 8, stored: 15_000 + ROUNDS * 130_000 }),
  starved: () => overloaded({ label: 'MongoDB on a tenth of a core', servable: 32, excessive: 1000, burst: 64, seconds: 16, stored: 15_000 + ROUNDS * 10_000, share: 0.1 }),
};
