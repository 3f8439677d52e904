// The benchmark's sections, and the table that they fill. Run it with load-tests/bench.
import { BASELINE, OURS, withServer } from './contenders.mjs';
import { collectionScans, seed } from './data.mjs';
import { writeDirectly } from './mongodb-alone.mjs';

const { MONGODB_URI, STANDALONE_URI } = process.env;
const RUNS = Number(process.env.BENCH_RUNS ?? 3);
const SECONDS = Number(process.env.BENCH_SECONDS ?? 8);
const ESCROWS = 100_000;
const WARM_UP = { connections: 16, seconds: 2, first: 0, count: 15_000 };
const SOAK = { minutes: 10, escrows: 4_000_000 };

const rows = [];
const whole = (/** @type {number} */ n) => Math.round(n).toLocaleString('en');
const precise = (/** @type {number} */ n) => (n < 100 ? n.toPrecision(3) : whole(n));
const median = (runs, field) => runs.map((run) => run[field]).sort((a, b) => a - b)[runs.length >> 1];
const percent = (/** @type {number} */ share) => `${Math.round(share * 100)}%`;

function compare(label, field, [ours, baseline]) {
  const [a, b] = [median(ours, field), median(baseline, field)];
  rows.push([label, precise(a), precise(b), a > b ? `${(a / b).toFixed(1)}×` : `1/${(b / a).toFixed(1)}`]);
}

/** Runs each measurement RUNS times, taking turns, so that drift hits all alike. */
async function inTurns(...measurements) {
  const results = measurements.map(() => []);
  for (let run = 0; run < RUNS; run++) {
    for (const [i, measure] of measurements.entries()) {
      results[i].push(await measure());
      console.error(JSON.stringify(results[i].at(-1)));
    }
  }
  return results;
}

/** One run on freshly seeded data and a fresh, warmed-up process. Releases take the newest escrows. */
async function releases(contender, { uri = MONGODB_URI, stored = ESCROWS, ...load }) {
  await seed(uri, stored);
  return withServer(contender, { MONGODB_URI: uri }, async (server) => {
    const first = stored - ESCROWS;
    const scansBefore = contender === OURS ? await collectionScans(uri) : 0;
    await server.load({ ...WARM_UP, first });
    const run = await server.load({ seconds: SECONDS, first: first + WARM_UP.count, count: ESCROWS, ...load });
    if (contender === OURS && (await collectionScans(uri)) !== scansBefore) throw new Error('a query scanned a collection');
    return { name: contender.name, ...load, ...run, megabytes: server.peakMegabytes() };
  });
}

const sideBySide = (load) => inTurns(() => releases(OURS, load), () => releases(BASELINE, load));

const sections = {
  async 256() {
    const runs = await sideBySide({ connections: 256 });
    compare('Releases/s, 256 connections', 'perSecond', runs);
    compare('p99 in ms, 256 connections', 'p99', runs);
    compare('Peak memory in MB, 256 connections', 'megabytes', runs);
  },

  async 64() {
    compare('Releases/s, 64 connections', 'perSecond', await sideBySide({ connections: 64 }));
  },

  async 1() {
    compare('Median latency in ms, 1 connection', 'p50', await sideBySide({ connections: 1 }));
  },

  async standalone() {
    compare('Releases/s, 256 connections, standalone MongoDB', 'perSecond', await sideBySide({ connections: 256, uri: STANDALONE_URI }));
  },

  async overload() {
    const [runs] = await inTurns(() => releases(OURS, { connections: 2000, mayShed: true }));
    const shed = runs.map((run) => ({ perSecond: (run.statuses[503] ?? 0) / run.seconds }));
    rows.push(['2,000 connections: 200s/s', whole(median(runs, 'perSecond'))]);
    rows.push(['2,000 connections: 503s/s', whole(median(shed, 'perSecond'))]);
    rows.push(['2,000 connections: median and p99 in ms, all replies', `${precise(median(runs, 'p50'))}, ${precise(median(runs, 'p99'))}`]);
  },

  async scale() {
    const withStored = (stored) => () => releases(OURS, { connections: 256, stored });
    const [small, large] = (await inTurns(withStored(ESCROWS), withStored(1_000_000))).map((runs) => median(runs, 'perSecond'));
    rows.push(['Releases/s, 1,000,000 escrows stored', whole(large), '', `${percent(large / small)} of ${whole(small)} with 100,000`]);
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

  async ceiling() {
    const direct = async () => {
      await seed(MONGODB_URI, ESCROWS);
      // Starting the service creates its indexes.
      return withServer(OURS, { MONGODB_URI }, async () => ({ perSecond: await writeDirectly(MONGODB_URI, 50_000) }));
    };
    const [ours, alone] = (await inTurns(() => releases(OURS, { connections: 256 }), direct)).map((runs) => median(runs, 'perSecond'));
    rows.push(['Releases/s, MongoDB alone', whole(alone), '', `the service, at ${whole(ours)}, reaches ${percent(ours / alone)}`]);
  },

  async soak() {
    await seed(MONGODB_URI, SOAK.escrows);
    await withServer(OURS, { MONGODB_URI }, async (server) => {
      const samples = [];
      const sampler = setInterval(() => samples.push(server.megabytes()), 59_900);
      const load = { connections: 256, seconds: SOAK.minutes * 60, first: 0, count: SOAK.escrows };
      const run = await server.load(load).finally(() => clearInterval(sampler));
      rows.push([`Releases/s over ${SOAK.minutes} minutes, ${whole(SOAK.escrows)} stored`, whole(run.perSecond)]);
      rows.push(['Memory in MB, each minute', samples.map(whole).join(', '), '', `peak ${whole(server.peakMegabytes())}`]);
    });
  },
};

const DEFAULT_SECTIONS = ['256', '64', '1', 'overload', 'scale', 'standalone', 'reads', 'ceiling'];
const chosen = process.argv.length > 2 ? process.argv.slice(2) : DEFAULT_SECTIONS;
if (!chosen.every((name) => Object.hasOwn(sections, name))) {
  console.error(`error: the sections are ${Object.keys(sections).join(', ')}`);
  process.exit(2);
}
for (const name of chosen) await sections[name]();

console.log('\n| Measure | escrow-release | Node baseline | Ratio |\n|---|---|---|---|');
for (const [label, ours, baseline = '', ratio = ''] of rows) console.log(`| ${label} | ${ours} | ${baseline} | ${ratio} |`);
