// The benchmark's sections. Run it with load-tests/bench.
import { BASELINES, BUILDS, OURS, withServer } from './contenders.mjs';
import { seed } from './data.mjs';
import { deployments } from './deployments.mjs';
import { disturbances } from './disturbances.mjs';
import { followers } from './followers.mjs';
import { overload } from './overload.mjs';
import { pairedReleases } from './paired.mjs';
import { periods } from './periods.mjs';
import { rationed } from './rationed.mjs';
import { reports } from './reports.mjs';
import {
  ESCROWS, MONGODB_URI, SECONDS, STANDALONE_URI, compare, inTurns, median, percent, releases, rows, whole,
} from './runs.mjs';
import { survey } from './survey.mjs';

const SOAK = { minutes: 10, escrows: 4_000_000 };

const sideBySide = (load) => inTurns(...[...BUILDS, ...BASELINES].map((contender) => () => releases(contender, load)));

const sections = {
  ...deployments,
  ...disturbances,
  ...followers,
  ...overload,
  ...periods,
  ...reports,
  ...survey,
  rationed,

  async 256() {
    await pairedReleases('256 connections', { uri: MONGODB_URI, connections: 256, withCeiling: BASELINES.length > 0 });
    // Its requests take longer than a round, and it is too far behind for drift to matter.
    for (const runs of await inTurns(...BASELINES.map((baseline) => () => releases(baseline, { connections: 256 })))) {
      const figures = ['perSecond', 'p99', 'megabytes', 'mongodCpu', 'serviceCpu'].map((field) => whole(median(runs, field)));
      rows.push(['The same five for the baseline', '', figures.join('; ')]);
    }
  },
  async 64() {
    compare('Releases/s, 64 connections', 'perSecond', await sideBySide({ connections: 64 }));
  },

  async 1() {
    compare('Median latency in ms, 1 connection', 'p50', await sideBySide({ connections: 1 }));
  },

  async standalone() {
    await pairedReleases('standalone MongoDB', { uri: MONGODB_URI, connections: 256, variant: { uri: STANDALONE_URI }, beside: 'a replica set' });
  },

  async scale() {
    const withStored = (stored) => () => releases(OURS, { connections: 256, stored });
    const [small, large] = (await inTurns(withStored(ESCROWS), withStored(1_000_000))).map((runs) => median(runs, 'perSecond'));
    rows.push(['Releases/s, 1,000,000 escrows stored', whole(large), `${percent(large / small)} of ${whole(small)} with ${whole(ESCROWS)}`]);
  },

  async reads() {
    await releases(OURS, { connections: 64, seconds: 1 });
    // The warm-up has released these, all but the first: wrk builds that request without sending it.
    const load = { kind: 'read', connections: 64, first: 1, count: 1000 };
    const withTtl = (ttl) => () => withServer(OURS, { MONGODB_URI, REDIS_CACHE_TTL_SECONDS: ttl }, async (server) => {
      await server.load({ ...load, seconds: 1 });
      return server.load({ ...load, seconds: SECONDS });
    });
    const [cached, uncached] = await inTurns(withTtl('3600'), withTtl('0'));
    rows.push(['Reads/s of settled escrows, cache on', whole(median(cached, 'perSecond'))]);
    rows.push(['Reads/s of settled escrows, cache off', whole(median(uncached, 'perSecond'))]);
  },

  ceiling: () => pairedReleases('256 connections', { uri: MONGODB_URI, connections: 256, withCeiling: true }),
  async soak() {
    await seed(MONGODB_URI, SOAK.escrows);
    await withServer(OURS, { MONGODB_URI }, async (server) => {
      const samples = [];
      const sampler = setInterval(() => samples.push(server.megabytes()), 59_900);
      const load = { connections: 256, seconds: SOAK.minutes * 60, first: 0, count: SOAK.escrows };
      const run = await server.load(load).finally(() => clearInterval(sampler));
      rows.push([`Releases/s over ${SOAK.minutes} minutes, ${whole(SOAK.escrows)} stored`, whole(run.perSecond)]);
      rows.push(['Memory in MB, each minute', samples.map(whole).join(', '), `peak ${whole(server.peakMegabytes())}`]);
    });
  },
};

const DEFAULT_SECTIONS = Object.keys(sections).filter((name) => !['ceiling', 'soak'].includes(name));
const chosen = process.argv.length > 2 ? process.argv.slice(2) : DEFAULT_SECTIONS;
if (!chosen.every((name) => Object.hasOwn(sections, name))) {
  console.error(`error: the sections are ${Object.keys(sections).join(', ')}`);
  process.exit(2);
}
for (const name of chosen) await sections[name]();

console.log('\n| Measure | escrow-release | Compared with |\n|---|---|---|');
for (const [label, ours, other = ''] of rows) console.log(`| ${label} | ${ours} | ${other} |`);
