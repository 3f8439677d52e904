// @ts-check
// Builds side by side. The machine's speed drifts, so all run at once, each on a database of its own, and take
// turns in many short rounds. Each round is compared only with its neighbours.
import { setTimeout as sleep } from 'node:timers/promises';
import { BUILDS, OURS, withServer } from './contenders.mjs';
import { cpuClocks } from './cpu.mjs';
import { collectionScans, seed, withDatabase } from './data.mjs';
import { withDirectWriter } from './mongodb-alone.mjs';
import { WARM_UP, precise, rows, whole } from './runs.mjs';
import { pairedRatio, percentile, sum } from './statistics.mjs';

/** @typedef {import('./statistics.mjs').Histogram} Histogram */
/** @typedef {{perSecond: number, made: number, latencies?: Histogram}} Result */
/** @typedef {{name: string, pid: number, round: () => Promise<Result>, peakMegabytes?: () => number}} Side */
/** @typedef {Result & {cpu: Record<string, number>}} Round */
/** @typedef {{uri: string, connections: number, mostPerSecond: number, withCeiling?: boolean}} Setting */

const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 150);
const ROUND_SECONDS = 1;
/** For the requests that were in flight when a round ended. */
const DRAIN_MS = 150;

/** @param {string} uri @param {number} number */
const ownDatabase = (uri, number) => uri.replace('/swiftchain', `/swiftchain${number}`);

/** Starts each build, and then runs `work`. A further database, with this build's indexes, is for MongoDB alone.
 * @param {Setting} setting @param {Side[]} sides @param {(sides: Side[]) => Promise<void>} work @returns {Promise<void>} */
async function withSides(setting, sides, work) {
  const [number, uri] = [sides.length, ownDatabase(setting.uri, sides.length)];
  const isCeiling = number === BUILDS.length && setting.withCeiling;
  if (number >= BUILDS.length && !isCeiling) return work(sides);

  const stored = WARM_UP.count + ROUNDS * ROUND_SECONDS * setting.mostPerSecond;
  await seed(uri, stored);
  const env = { MONGODB_URI: uri, PORT: `${Number(process.env.SECOND_PORT) + number}`, REDIS_URL: `${process.env.REDIS_URL}/${number}` };
  const addSide = (/** @type {Side} */ side) => withSides(setting, [...sides, side], work);
  if (isCeiling) {
    await withServer(OURS, env, async () => {});
    await withDirectWriter(uri, Math.floor(stored / ROUNDS), (round) => addSide({ name: 'MongoDB alone', pid: process.pid, round }));
  } else {
    await withServer(BUILDS[number], env, async (server) => {
      const scansBefore = await collectionScans(uri);
      let first = (await server.load(WARM_UP)).sent;
      const round = async () => {
        const run = await server.load({ connections: setting.connections, seconds: ROUND_SECONDS, first, count: stored });
        first += run.sent;
        return { perSecond: run.perSecond, made: run.sent, latencies: run.latencies[200] };
      };
      await addSide({ ...server, name: BUILDS[number].name, round });
      if (BUILDS[number] === OURS && (await collectionScans(uri)) !== scansBefore) throw new Error('a query scanned a collection');
    });
  }
  await withDatabase(uri, (db) => db.dropDatabase());
}

/** Every other round goes backwards, so that no side always follows the same one. @param {Side[]} sides @param {string} uri */
async function takeTurns(sides, uri) {
  const clocks = await Promise.all(sides.map((side) => cpuClocks(uri, side.pid)));
  /** @type {Round[][]} */
  const rounds = sides.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const turn of round % 2 ? [...sides.keys()].reverse() : sides.keys()) {
      const before = clocks[turn]();
      const result = await sides[turn].round();
      await sleep(DRAIN_MS);
      const spent = Object.entries(clocks[turn]()).map(([name, now]) => [name, (now - before[name]) / result.made]);
      rounds[turn].push({ ...result, cpu: Object.fromEntries(spent) });
    }
    console.error(JSON.stringify({ round, perSecond: rounds.map((side) => Math.round(side[round].perSecond)) }));
  }
  return rounds;
}

/** Adds rows for the rate, the latency, the memory and each process's CPU time. @param {string} label @param {Setting} setting */
export const pairedReleases = (label, setting) => withSides(setting, [], async (sides) => {
  const rounds = await takeTurns(sides, setting.uri);
  /** @param {string} measure @param {(round: Round) => number} figure @param {number} [count] How many sides have it. */
  const compare = (measure, figure, count = sides.length) => {
    const [ours, ...others] = rounds.slice(0, count).map((side) => side.map(figure));
    const against = others.map((theirs, i) => `${sides[i + 1].name}: ${precise(sum(theirs) / ROUNDS)} (${pairedRatio(ours, theirs)})`);
    rows.push([`${measure}, ${label}`, precise(sum(ours) / ROUNDS), against.join('; ')]);
  };
  /** @param {string} measure @param {(side: Side, its: Round[]) => number} figure */
  const list = (measure, figure) => {
    const [ours, ...others] = BUILDS.map((_, i) => whole(figure(sides[i], rounds[i])));
    rows.push([`${measure}, ${label}`, ours, others.map((theirs, i) => `${sides[i + 1].name}: ${theirs}`).join('; ')]);
  };
  compare('Releases/s', (round) => round.perSecond);
  list('p99 in ms', (_, its) => percentile(its.map((round) => round.latencies ?? {}), 0.99));
  list('Peak memory in MB', (side) => side.peakMegabytes?.() ?? 0);
  compare('CPU µs for a release in mongod', (round) => round.cpu.mongod);
  compare('CPU µs for a release in the service', (round) => round.cpu.service, BUILDS.length);
});
