// @ts-check
// Builds side by side. The machine's speed drifts, so all run at once, each on a database of its own, and take
// turns in many short rounds. Each round is compared only with its neighbours.
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { BUILDS, OURS, withServer } from './contenders.mjs';
import { cpuClocks } from './cpu.mjs';
import { checkpoint, collectionScans, seed, withDatabase } from './data.mjs';
import { withDirectWriter } from './mongodb-alone.mjs';
import { precise, rows, whole } from './runs.mjs';
import { mean, pairedRatio, percentile } from './statistics.mjs';

/** @typedef {import('./statistics.mjs').Histogram} Histogram */
/** @typedef {{perSecond: number, netPerSecond?: number, latencies?: Histogram, megabytes?: number}} Result */
/** @typedef {{number: number, uri: string, pid: number, round: () => Promise<Result>}} Side */
/** @typedef {Result & {cpu: Record<string, number>}} Round */
/** A build and what it runs on. Without a build, it is MongoDB alone. A `mock` is served by this process.
 * @typedef {{name: string, uri: string, build?: typeof OURS, fields?: (n: number) => object,
 *   mock?: Record<string, string>}} Entrant */
/** `variant` is what sets the builds apart from `beside`, a side on which this build runs without it.
 * @typedef {{uri: string, connections: number, withCeiling?: boolean, fields?: Entrant['fields'],
 *   variant?: Partial<Entrant>, beside?: string}} Setting */

/** Each set has new databases and processes, in another order. That keeps checkpoints short, and cancels whatever
 * a side gains from its place. */
const SETS = Number(process.env.BENCH_SETS ?? 16);
const ROUNDS_PER_SET = 10;
const RELEASES_PER_ROUND = 2560;
/** The first round warms a side up. Each round also skips one escrow, whose request wrk builds and never sends. */
const STORED = (ROUNDS_PER_SET + 1) * (RELEASES_PER_ROUND + 1);
/** For the numbering of a round's last events. */
const SETTLE_MS = 100;

/** @param {Setting} setting @returns {Entrant[]} */
function entrantsOf({ uri, fields, variant, beside, withCeiling }) {
  /** @type {Entrant[]} */
  const entrants = BUILDS.map((build) => ({ name: build.name, uri, build, fields, ...variant }));
  if (beside) entrants.push({ name: beside, uri, build: OURS, fields });
  if (withCeiling) entrants.push({ name: 'MongoDB alone', uri });
  return entrants;
}

/** The rate as if this process had used no CPU time. All cores are full, so each lost an equal part.
 * @param {number} perSecond @param {NodeJS.CpuUsage} used */
function withoutMock(perSecond, used) {
  const lostSeconds = (used.user + used.system) / 1e6 / availableParallelism();
  return RELEASES_PER_ROUND / (RELEASES_PER_ROUND / perSecond - lostSeconds);
}

/** Starts each side in this order, and then runs `work`. MongoDB alone gets this build's indexes.
 * @param {Setting} setting @param {number[]} order @param {(sides: Side[]) => Promise<void>} work @param {Side[]} [sides]
 * @returns {Promise<void>} */
async function withSides(setting, order, work, sides = []) {
  const number = order[sides.length];
  if (number === undefined) return work(sides);

  const { build, fields, mock, uri: serverUri } = entrantsOf(setting)[number];
  const uri = serverUri.replace('/swiftchain', `/swiftchain${number}`);
  const env = { MONGODB_URI: uri, PORT: `${Number(process.env.SECOND_PORT) + number}`, REDIS_URL: `${process.env.REDIS_URL}/${number}`, ...mock };
  const addSide = (/** @type {number} */ pid, /** @type {Side['round']} */ round) => withSides(setting, order, work, [...sides, { number, uri, pid, round }]);
  await seed(uri, STORED, fields);
  if (!build) {
    await withServer(OURS, env, async () => {});
    await withDirectWriter(uri, RELEASES_PER_ROUND, (round) => addSide(process.pid, round));
  } else {
    await withServer(build, env, async (server) => {
      const scansBefore = await collectionScans(uri);
      let first = 0;
      await addSide(server.pid, async () => {
        const usedBefore = process.cpuUsage();
        const kind = mock ? 'proved-burst' : 'burst';
        const run = await server.load({ kind, connections: setting.connections, seconds: 60, first, count: RELEASES_PER_ROUND });
        first += run.sent;
        const netPerSecond = withoutMock(run.perSecond, process.cpuUsage(usedBefore));
        return { perSecond: run.perSecond, netPerSecond, latencies: run.latencies[200], megabytes: server.peakMegabytes() };
      });
      if (build === OURS && (await collectionScans(uri)) !== scansBefore) throw new Error('a query scanned a collection');
    });
  }
  await withDatabase(uri, (db) => db.dropDatabase());
}

/** Every other round goes backwards, so that no side always follows the same one.
 * @param {Side[]} sides @param {Round[][]} rounds Each side's are added, under its number. */
async function takeTurns(sides, rounds) {
  const clocked = await Promise.all(sides.map(async (side) => ({ ...side, clocks: await cpuClocks(side.uri, side.pid) })));
  for (const side of sides) await side.round();
  for (const side of sides) await checkpoint(side.uri);
  for (let turn = 0; turn < ROUNDS_PER_SET; turn++) {
    for (const { number, round, clocks } of clocked.reverse()) {
      const before = clocks();
      const result = await round();
      await sleep(SETTLE_MS);
      const spent = Object.entries(clocks()).map(([name, now]) => [name, (now - before[name]) / RELEASES_PER_ROUND]);
      rounds[number].push({ ...result, cpu: Object.fromEntries(spent) });
    }
    console.error(JSON.stringify({ perSecond: rounds.map((side) => Math.round(side[side.length - 1].perSecond)) }));
  }
}

/** Adds rows for the rate, the latency, the memory and each process's CPU time. @param {string} label @param {Setting} setting */
export async function pairedReleases(label, setting) {
  const entrants = entrantsOf(setting);
  const services = entrants.filter((entrant) => entrant.build).length;
  /** @type {Round[][]} */
  const rounds = entrants.map(() => []);
  for (let set = 0; set < SETS; set++) {
    const order = rounds.map((_, place) => (place + set) % rounds.length);
    await withSides(setting, order, (sides) => takeTurns(sides, rounds));
  }
  /** @param {string} measure @param {(round: Round) => number} figure @param {number} [count] How many sides have it. */
  const compare = (measure, figure, count = rounds.length) => {
    const [ours, ...others] = rounds.slice(0, count).map((side) => side.map(figure));
    const against = others.map((theirs, i) => `${entrants[i + 1].name}: ${precise(mean(theirs))} (${pairedRatio(ours, theirs)})`);
    rows.push([`${measure}, ${label}`, precise(mean(ours)), against.join('; ')]);
  };
  /** @param {string} measure @param {(its: Round[]) => number} figure */
  const list = (measure, figure) => {
    const [ours, ...others] = rounds.slice(0, services).map((side) => whole(figure(side)));
    rows.push([`${measure}, ${label}`, ours, others.map((theirs, i) => `${entrants[i + 1].name}: ${theirs}`).join('; ')]);
  };
  compare('Releases/s', (round) => round.perSecond);
  if (setting.variant?.mock) compare("Releases/s without the mock node's CPU time", (round) => round.netPerSecond ?? 0);
  list('p99 in ms', (its) => percentile(its.map((round) => round.latencies ?? {}), 0.99));
  list('Peak memory in MB', (its) => Math.max(...its.map((round) => round.megabytes ?? 0)));
  compare('CPU µs for a release in mongod', (round) => round.cpu.mongod);
  compare('CPU µs for a release in the service', (round) => round.cpu.service, services);
}
